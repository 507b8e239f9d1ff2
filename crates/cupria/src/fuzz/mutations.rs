//! Ways to damage an input.

/// Numbers at the ends of ranges, as a binary format's fields or as text.
#[rustfmt::skip]
const EDGES: &[u64] = &[
    0, 1, 2, 3, 8, 16, 63, 64, 65, 0x7f, 0x80, 0xff, 0x7fff, 0x8000, 0xffff, 1 << 16, 1 << 24, 1 << 27, 1 << 30,
    (1 << 31) - 1, 1 << 31, (1 << 32) - 1, 1 << 32, 1 << 61, (1 << 63) - 1, 1 << 63, u64::MAX - 7, u64::MAX,
];

/// SplitMix64, so that a seed means the same cases with any version of any crate.
pub(super) struct Random(pub(super) u64);

fn is_in_word(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || b"_%$".contains(byte)
}

/// The run of bytes of one class around `at`.
fn run_at(bytes: &[u8], at: usize, is_in: fn(&u8) -> bool) -> std::ops::Range<usize> {
    let (before, after) = bytes.split_at(at);
    at - before.iter().rev().take_while(|byte| is_in(byte)).count()
        ..at + after.iter().take_while(|byte| is_in(byte)).count()
}

impl Random {
    fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    }

    fn up_to(&mut self, most: usize) -> usize {
        (self.next() % (most as u64 + 1)) as usize
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.up_to(choices.len() - 1)]
    }

    /// One of `originals` after one to four edits.
    pub(super) fn damage(&mut self, originals: &[&[u8]]) -> Vec<u8> {
        let mut bytes = self.pick(originals).to_vec();
        let is_text = str::from_utf8(&bytes).is_ok();
        for _ in 0..self.pick(&[1, 1, 2, 4]) {
            let donor = self.pick(originals);
            if is_text && self.up_to(4) != 0 {
                self.edit_text(&mut bytes, donor);
            } else {
                self.edit_bytes(&mut bytes, donor);
            }
        }
        bytes
    }

    fn edit_bytes(&mut self, bytes: &mut Vec<u8>, donor: &[u8]) {
        // Headers are at the start, and tables and footers at the end.
        let length = bytes.len();
        let at = match self.up_to(3) {
            0 => self.up_to(length.min(128)),
            1 => length - self.up_to(length / 4),
            _ => self.up_to(length),
        };
        let from = self.up_to(donor.len());
        let count = self.up_to(64);
        let piece = &donor[from..donor.len().min(from + count)];
        let width = self.pick(&[1, 2, 4, 8]);
        let field = at - at % width;
        let mut overwrite =
            |at: usize, new: &[u8]| bytes[at..].iter_mut().zip(new).for_each(|(a, b)| *a = *b);
        match self.up_to(11) {
            0..4 => overwrite(field, &self.pick(EDGES).to_le_bytes()[..width]),
            4 => overwrite(field, &self.up_to(length).to_le_bytes()[..width]),
            5 => overwrite(at, &[self.next() as u8]),
            6 => overwrite(at, piece),
            7 | 8 => bytes.get_mut(at).into_iter().for_each(|byte| *byte ^= 1 << (count % 8)),
            9 => drop(bytes.splice(at..at, piece.repeat(self.pick(&[1, 1, 200])))),
            10 => drop(bytes.drain(at..length.min(at + count))),
            _ => bytes.truncate(at),
        }
    }

    /// These keep the grammar more often, and so reach further.
    fn edit_text(&mut self, text: &mut Vec<u8>, donor: &[u8]) {
        let at = self.up_to(text.len());
        let from = self.up_to(donor.len());
        let is_in_line = |byte: &u8| *byte != b'\n';
        let (old, new) = match self.up_to(7) {
            0 | 1 => {
                let digit = text[at..].iter().position(u8::is_ascii_digit).map_or(at, |offset| at + offset);
                let number = format!("{}{}", self.pick(&["", "", "", "-"]), self.pick(EDGES));
                (run_at(text, digit, u8::is_ascii_digit), number.into_bytes())
            }
            2..5 => (run_at(text, at, is_in_word), donor[run_at(donor, from, is_in_word)].to_vec()),
            5 => (run_at(text, at, is_in_line), donor[run_at(donor, from, is_in_line)].to_vec()),
            6 => (run_at(text, at, is_in_line), Vec::new()),
            _ => (at..at, vec![self.pick(b"{}()[]<>,;:.+-~!?*/\"#\\\0"); self.pick(&[1, 1, 2, 5000])]),
        };
        text.splice(old, new);
    }
}
