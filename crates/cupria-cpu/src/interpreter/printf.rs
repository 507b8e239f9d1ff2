//! A kernel's `printf`. As on a GPU, the host's C library formats each value.

use std::ffi::{c_int, c_longlong, c_void};

use super::fault::Outcome;

/// CUDA prints the conversions after this many as they are written.
const MAX_ARGUMENTS: usize = 32;
/// The most that a width or precision counts for.
const MAX_FIELD: i64 = 1 << 16;

pub(super) trait Memory {
    /// An aligned integer of `size` bytes.
    fn read(&mut self, address: u64, size: u64) -> Outcome<u64>;
}

/// The bytes before a NUL, or the first `limit`.
pub(super) fn read_string(memory: &mut impl Memory, address: u64, limit: usize) -> Outcome<Vec<u8>> {
    if address == 0 {
        return Ok(b"(null)".to_vec());
    }
    let mut bytes = Vec::new();
    while bytes.len() < limit {
        match memory.read(address.wrapping_add(bytes.len() as u64), 1)? {
            0 => break,
            byte => bytes.push(byte as u8),
        }
    }
    Ok(bytes)
}

/// The text, and how many arguments it took.
pub(super) fn format(memory: &mut impl Memory, format: u64, arguments: u64) -> Outcome<(Vec<u8>, usize)> {
    let format = read_string(memory, format, usize::MAX)?;
    let mut printer = Printer { memory, rest: &format, next_argument: arguments, count: 0 };
    let mut text = Vec::new();
    loop {
        text.extend(printer.take_while(|byte| byte != b'%'));
        let Some((_, after)) = printer.rest.split_first() else { return Ok((text, printer.count)) };
        printer.rest = after;
        match printer.conversion()? {
            Some(field) => text.extend(field),
            None => {
                text.push(b'%');
                printer.rest = after;
            }
        }
    }
}

struct Printer<'a, M> {
    memory: &'a mut M,
    rest: &'a [u8],
    next_argument: u64,
    count: usize,
}

impl<'a, M: Memory> Printer<'a, M> {
    fn take_while(&mut self, test: impl Fn(u8) -> bool) -> &'a [u8] {
        let taken;
        (taken, self.rest) = self.rest.split_at(self.rest.iter().take_while(|&&byte| test(byte)).count());
        taken
    }

    fn skip(&mut self, byte: u8) -> bool {
        self.rest.strip_prefix(&[byte]).inspect(|rest| self.rest = rest).is_some()
    }

    fn argument(&mut self, size: u64) -> Outcome<u64> {
        let address = self.next_argument.wrapping_add(size - 1) & !(size - 1);
        (self.next_argument, self.count) = (address.wrapping_add(size), self.count + 1);
        self.memory.read(address, size)
    }

    /// A width or precision.
    fn number(&mut self) -> Outcome<c_int> {
        let value = if self.skip(b'*') {
            i64::from(self.argument(4)? as i32)
        } else {
            let digits = self.take_while(|byte| byte.is_ascii_digit());
            digits.iter().fold(0, |value, digit| (value * 10 + i64::from(digit - b'0')).min(MAX_FIELD))
        };
        Ok(value.clamp(-MAX_FIELD, MAX_FIELD) as c_int)
    }

    /// Formats what follows a `%`, if it is a conversion.
    fn conversion(&mut self) -> Outcome<Option<Vec<u8>>> {
        if self.skip(b'%') {
            return Ok(Some(vec![b'%']));
        }
        if self.count >= MAX_ARGUMENTS {
            return Ok(None);
        }
        let flags = self.take_while(|byte| b"-+ #0".contains(&byte));
        let width = self.number()?;
        let precision = if self.skip(b'.') { self.number()? } else { -1 };
        let bits: u32 = match self.take_while(|byte| b"hlLjzt".contains(&byte)) {
            b"" => 32,
            b"h" => 16,
            b"hh" => 8,
            _ => 64,
        };
        let Some((&letter, rest)) = self.rest.split_first() else { return Ok(None) };
        self.rest = rest;
        let specifier = |length: &[u8]| [b"%", flags, b"*.*", length, &[letter, 0]].concat();
        macro_rules! print_in_c {
            ($length:expr, $value:expr) => {{
                let specifier = specifier($length);
                let value = $value;
                // SAFETY: the specifier ends in NUL and takes a width, a precision and a value of this type.
                // A string ends in NUL too, and the buffer's size goes with it.
                let print = |buffer: &mut [u8]| unsafe {
                    libc::snprintf(
                        buffer.as_mut_ptr().cast(),
                        buffer.len(),
                        specifier.as_ptr().cast(),
                        width,
                        precision,
                        value,
                    )
                };
                let mut field = vec![0; print(&mut []).max(0) as usize + 1];
                print(&mut field);
                field.pop();
                field
            }};
        }
        Ok(Some(match letter {
            b'd' | b'i' | b'u' | b'o' | b'x' | b'X' => {
                let raised = self.argument(if bits == 64 { 8 } else { 4 })? << (64 - bits);
                let is_signed = matches!(letter, b'd' | b'i');
                let value =
                    if is_signed { raised as i64 >> (64 - bits) } else { (raised >> (64 - bits)) as i64 };
                print_in_c!(b"ll", value as c_longlong)
            }
            b'f' | b'F' | b'e' | b'E' | b'g' | b'G' | b'a' | b'A' => {
                print_in_c!(b"", f64::from_bits(self.argument(8)?))
            }
            b'c' => print_in_c!(b"", self.argument(4)? as c_int),
            b'p' => print_in_c!(b"", self.argument(8)? as *const c_void),
            b's' => {
                let address = self.argument(8)?;
                let mut string =
                    read_string(self.memory, address, precision.try_into().unwrap_or(usize::MAX))?;
                string.push(0);
                print_in_c!(b"", string.as_ptr())
            }
            _ => return Ok(None),
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Memory for Vec<u8> {
        fn read(&mut self, address: u64, size: u64) -> Outcome<u64> {
            let bytes = &self[address as usize..][..size as usize];
            Ok(bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte)))
        }
    }

    /// The string "cupria" lies at address 1.
    fn printed(text: &str, arguments: &[&[u8]]) -> (String, usize) {
        let mut memory = b"\0cupria\0".to_vec();
        for argument in arguments {
            memory.resize(memory.len().next_multiple_of(argument.len()), 0);
            memory.extend(*argument);
        }
        let start = memory.len() as u64;
        memory.extend(text.bytes().chain([0]));
        let (bytes, count) = format(&mut memory, start, 8).unwrap();
        (String::from_utf8(bytes).unwrap(), count)
    }

    #[test]
    fn arguments_are_aligned_to_their_sizes() {
        let arguments: [&[u8]; 4] =
            [&(-7i32).to_le_bytes(), &2.5f64.to_le_bytes(), &65i32.to_le_bytes(), &u64::MAX.to_le_bytes()];
        assert_eq!(printed("%+4d|%-6.2f|%c|%llx", &arguments), ("  -7|2.50  |A|ffffffffffffffff".into(), 4));
    }

    #[test]
    fn strings_lengths_and_stars() {
        let arguments: [&[u8]; 5] = [
            &1u64.to_le_bytes(),
            &0u64.to_le_bytes(),
            &5i32.to_le_bytes(),
            &3i32.to_le_bytes(),
            &511i32.to_le_bytes(),
        ];
        assert_eq!(printed("%.3s %s %0*u %hhd", &arguments).0, "cup (null) 00003 -1");
    }

    #[test]
    fn what_is_no_conversion_stays_text() {
        assert_eq!(printed("100%% %n %5y %", &[]), ("100% %n %5y %".into(), 0));
    }
}
