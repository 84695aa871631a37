//! Some banks and older Mac programs end each CSV record with CR alone. If a file's first record
//! ends so, its CRs are turned into newlines as they are read, and no later stage meets them.

use csv_core::{ReadFieldResult, ReaderBuilder};

use super::records::{MAX_RECORD, MoreInput};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LineEnds {
    /// The end of the first record has yet to be read.
    Unknown,
    Newline,
    Cr {
        is_after_cr: bool,
    },
}

impl LineEnds {
    /// Judges a file by its first bytes.
    pub fn of(start: &[u8], delimiter: u8, more: MoreInput) -> Self {
        let is_all = more == MoreInput::No || start.len() >= MAX_RECORD;
        let undecided = if is_all { Self::Newline } else { Self::Unknown };
        let Some(end) = end_of_first_record(start, delimiter) else {
            return undecided;
        };
        // A program that writes CRLF in Windows' text mode ends its lines in CR CR LF.
        match start[end - 1..].iter().find(|&&byte| byte != b'\r') {
            Some(b'\n') => Self::Newline,
            None if !is_all => Self::Unknown,
            _ => Self::Cr { is_after_cr: false },
        }
    }

    /// If the file ends its lines in CR, turns each CR or CRLF in its next `bytes` into a newline.
    /// Returns their new length.
    pub fn convert(&mut self, bytes: &mut [u8]) -> usize {
        let Self::Cr { is_after_cr } = self else {
            return bytes.len();
        };
        let mut length = 0;
        for at in 0..bytes.len() {
            let byte = bytes[at];
            let completes_crlf = byte == b'\n' && *is_after_cr;
            *is_after_cr = byte == b'\r';
            if !completes_crlf {
                bytes[length] = if *is_after_cr { b'\n' } else { byte };
                length += 1;
            }
        }
        length
    }
}

/// The offset after the CR or newline that ends the first record.
fn end_of_first_record(start: &[u8], delimiter: u8) -> Option<usize> {
    let mut reader = ReaderBuilder::new().delimiter(delimiter).build();
    let mut unused = [0; 1024];
    let mut end = 0;
    while end < start.len() {
        let (result, read, _) = reader.read_field(&start[end..], &mut unused);
        end += read;
        if result == (ReadFieldResult::Field { record_end: true }) {
            return Some(end);
        }
    }
    None
}
