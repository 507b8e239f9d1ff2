//! The one store of a launch's arguments, in the forms that the driver takes.

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ptr::null_mut;

use cupria_sys::driver::{CU_LAUNCH_PARAM_BUFFER_POINTER, CU_LAUNCH_PARAM_BUFFER_SIZE, CU_LAUNCH_PARAM_END};
use smallvec::SmallVec;

use crate::Kernel;
use crate::code::{CompactSignature, Place};

/// The words that a launch keeps on the stack. Any compact signature fits, with a word after it.
pub(super) const ON_STACK: usize = 64;

/// The arguments of a kernel with a compact signature lie as the kernel sees them, which the driver copies faster
/// than it follows a pointer to each. Any others each start a word of their own.
#[derive(Clone)]
pub(super) struct Store<const INLINE: usize> {
    count: usize,
    words: SmallVec<[MaybeUninit<u64>; INLINE]>,
    /// The first word of each argument, unless the signature is compact.
    starts: SmallVec<[u32; 16]>,
}

impl Store<ON_STACK> {
    #[inline(always)]
    pub(super) fn new(signature: Option<&CompactSignature>) -> Self {
        let mut words = SmallVec::new();
        let length = signature.map_or(0, |signature| usize::from(signature.block_size) / 8 + 2);
        // SAFETY: the length is within the inline capacity, and the words need no value.
        unsafe { words.set_len(length.min(ON_STACK)) };
        Self { count: 0, words, starts: SmallVec::new() }
    }

    /// Adds the next argument of a compact signature.
    #[inline(always)]
    pub(super) fn put(&mut self, place: Place, word: u64) {
        self.write(place.offset.into(), word);
        self.count += 1;
    }

    #[inline(always)]
    fn write(&mut self, offset: usize, word: u64) {
        if offset + 8 <= size_of_val(&*self.words) {
            // SAFETY: those eight bytes were just found to lie within the words.
            unsafe { self.words.as_mut_ptr().byte_add(offset).cast::<u64>().write_unaligned(word) };
        }
    }

    /// Adds the next argument of `kernel`, which has its parameter's size or is a word.
    pub(super) fn push(&mut self, kernel: &Kernel, bytes: &[u8]) {
        let word =
            |bytes: &[u8]| u64::from_ne_bytes(std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0)));
        match kernel.compact_signature() {
            Some(signature) => match signature.places.get(self.count) {
                Some(&place) => self.put(place, word(bytes)),
                None => self.count += 1,
            },
            None => {
                self.starts.push(self.words.len() as u32);
                self.words.extend(bytes.chunks(8).map(|bytes| MaybeUninit::new(word(bytes))));
                self.count += 1;
            }
        }
    }

    /// Replaces an argument that is an address.
    pub(super) fn replace(&mut self, kernel: &Kernel, index: usize, address: u64) {
        if let Some(offset) = self.of(kernel).offset(index) {
            self.write(offset, address);
        }
    }

    /// Whether a drop would free anything.
    #[inline(always)]
    pub(super) fn needs_drop(&self) -> bool {
        self.words.spilled() | self.starts.spilled()
    }
}

impl<const INLINE: usize> Store<INLINE> {
    #[inline(always)]
    pub(super) fn len(&self) -> usize {
        self.count
    }

    #[inline(always)]
    pub(super) fn of<'a>(&'a self, kernel: &'a Kernel) -> Stored<'a> {
        Stored {
            signature: kernel.compact_signature(),
            count: self.count,
            words: &self.words,
            starts: &self.starts,
        }
    }
}

/// The arguments in a [`Store`] of any size, with their kernel's signature if that is compact.
#[derive(Clone, Copy)]
pub(super) struct Stored<'a> {
    signature: Option<&'a CompactSignature>,
    count: usize,
    words: &'a [MaybeUninit<u64>],
    starts: &'a [u32],
}

impl<'a> Stored<'a> {
    fn offset(self, index: usize) -> Option<usize> {
        match self.signature {
            Some(signature) => signature.places.get(index).map(|place| place.offset.into()),
            None => self.starts.get(index).map(|&start| start as usize * 8),
        }
    }

    /// The first `size` bytes of one argument, once all are there.
    pub(super) fn argument(self, index: usize, size: usize) -> Option<&'a [u8]> {
        self.bytes().get(self.offset(index)?..)?.get(..size)
    }

    /// The same arguments, in a form that is small enough to keep.
    #[inline]
    pub(super) fn to_store<const INLINE: usize>(self) -> Store<INLINE> {
        Store {
            count: self.count,
            words: SmallVec::from_slice(self.words),
            starts: SmallVec::from_slice(self.starts),
        }
    }

    /// What tells these arguments from others of the same kernel. Empty until a compact signature has them all.
    #[inline(always)]
    pub(super) fn bytes(self) -> &'a [u8] {
        let size = match self.signature {
            Some(signature) if self.count < signature.places().len() => 0,
            Some(signature) => usize::from(signature.block_size).min(size_of_val(self.words)),
            None => size_of_val(self.words),
        };
        // SAFETY: a word at each place fills a compact signature's block, and any other's words are all written.
        unsafe { std::slice::from_raw_parts(self.words.as_ptr().cast(), size) }
    }

    /// A pointer to each argument, which the driver only reads through.
    #[inline(never)]
    pub(super) fn pointers(self) -> SmallVec<[*mut c_void; 32]> {
        let offsets = (0..self.count).filter_map(|index| self.offset(index));
        offsets.map(|offset| self.words.as_ptr().wrapping_byte_add(offset).cast_mut().cast()).collect()
    }

    /// Calls `launch` with the `kernelParams` and the `extra` of a launch, one of which is null. A node's arguments
    /// can be read back only if they were given `as_pointers`.
    #[inline(always)]
    pub(super) fn with_parameters<T>(
        self,
        as_pointers: bool,
        launch: impl FnOnce(*mut *mut c_void, *mut *mut c_void) -> T,
    ) -> T {
        let block = self.signature.filter(|_| !as_pointers);
        let mut size = block.map_or(0, |signature| usize::from(signature.block_size));
        let is_empty = size == 0;
        let mut extra = [
            CU_LAUNCH_PARAM_BUFFER_POINTER,
            self.words.as_ptr().cast_mut().cast(),
            CU_LAUNCH_PARAM_BUFFER_SIZE,
            (&raw mut size).cast(),
            CU_LAUNCH_PARAM_END,
        ];
        let mut pointers = block.is_none().then(|| self.pointers());
        let pointers = pointers.as_mut().map_or(null_mut(), |pointers| pointers.as_mut_ptr());
        launch(pointers, if is_empty { null_mut() } else { extra.as_mut_ptr() })
    }
}
