//! A list of one word for each argument. Unlike a `SmallVec`, it never asks where its words are.

use std::mem::MaybeUninit;

const INLINE: usize = 64;

pub(super) struct Words {
    count: usize,
    /// The first `count` are written.
    first: [MaybeUninit<u64>; INLINE],
    rest: Vec<u64>,
}

impl Words {
    #[inline(always)]
    pub(super) fn new() -> Self {
        Self { count: 0, first: [const { MaybeUninit::uninit() }; INLINE], rest: Vec::new() }
    }

    #[inline(always)]
    pub(super) fn len(&self) -> usize {
        self.count
    }

    /// Returns `false` where [`push`](Self::push) would allocate.
    #[inline(always)]
    pub(super) fn try_push(&mut self, word: u64) -> bool {
        let Some(place) = self.first.get_mut(self.count) else { return false };
        place.write(word);
        self.count += 1;
        true
    }

    pub(super) fn push(&mut self, word: u64) {
        if !self.try_push(word) {
            self.rest.push(word);
            self.count += 1;
        }
    }

    pub(super) fn set(&mut self, index: usize, word: u64) {
        match self.first.get_mut(index) {
            Some(place) => *place = MaybeUninit::new(word),
            None => self.rest[index - INLINE] = word,
        }
    }

    /// Calls `use_them` with a pointer to each word.
    #[inline(always)]
    pub(super) fn with_pointers<T>(&self, use_them: impl FnOnce(&mut [MaybeUninit<*const u64>]) -> T) -> T {
        let (mut few, mut many) = ([const { MaybeUninit::uninit() }; INLINE], Vec::new());
        let pointers = match few.get_mut(..self.count) {
            Some(few) => {
                few.iter_mut()
                    .zip(&self.first)
                    .for_each(|(pointer, word)| *pointer = MaybeUninit::new(word.as_ptr()));
                few
            }
            None => self.point_at_all(&mut many),
        };
        use_them(pointers)
    }

    #[cold]
    fn point_at_all<'a>(
        &self,
        pointers: &'a mut Vec<MaybeUninit<*const u64>>,
    ) -> &'a mut [MaybeUninit<*const u64>] {
        let words =
            self.first.iter().map(MaybeUninit::as_ptr).chain(self.rest.iter().map(std::ptr::from_ref));
        pointers.extend(words.map(MaybeUninit::new));
        pointers
    }
}
