//! The 64 bytes that name an allocation or an event to another process.

use std::hash::{DefaultHasher, Hash, Hasher};

pub type Ticket = [u8; 64];

/// Three words, with their subject and a checksum.
pub fn write(subject: u64, [first, second, third]: [u64; 3]) -> Ticket {
    let mut checksum = DefaultHasher::new();
    (subject, first, second, third).hash(&mut checksum);
    let words = [subject, first, second, third, checksum.finish(), 0, 0, 0].map(u64::to_le_bytes);
    std::array::from_fn(|index| words[index / 8][index % 8])
}

/// The three words, unless any byte is damaged or the subject is another.
pub fn read(subject: u64, ticket: &Ticket) -> Option<[u64; 3]> {
    let words = [1, 2, 3].map(|word| u64::from_le_bytes(ticket.as_chunks().0[word]));
    (write(subject, words) == *ticket).then_some(words)
}
