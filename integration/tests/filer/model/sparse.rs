//! A file's content as the model keeps it: sparse, and cheap to copy.

use std::collections::BTreeMap;
use std::rc::Rc;

const PAGE: u64 = 16 << 10;
static ZEROS: [u8; PAGE as usize] = [0; PAGE as usize];

#[derive(Clone, Default)]
pub struct Sparse {
    pub size: u64,
    pages: BTreeMap<u64, Rc<Vec<u8>>>,
}

/// The part of a page that lies in `start..end`.
fn within(page: u64, start: u64, end: u64) -> std::ops::Range<usize> {
    let clamp = |offset: u64| offset.saturating_sub(page * PAGE).min(PAGE) as usize;
    clamp(start)..clamp(end)
}

impl Sparse {
    pub fn write(&mut self, start: u64, mut bytes: &[u8]) {
        let end = start + bytes.len() as u64;
        self.size = if bytes.is_empty() { self.size } else { self.size.max(end) };
        for page in start / PAGE..end.div_ceil(PAGE) {
            let held = self.pages.entry(page).or_insert_with(|| ZEROS.to_vec().into());
            let part = &mut Rc::make_mut(held)[within(page, start, end)];
            part.copy_from_slice(bytes.split_off(..part.len()).unwrap());
        }
    }

    pub fn punch(&mut self, start: u64, end: u64) {
        for (&page, held) in self.pages.range_mut(start / PAGE..end.div_ceil(PAGE)) {
            let part = within(page, start, end);
            Rc::make_mut(held)[part.clone()].copy_from_slice(&ZEROS[part]);
        }
    }

    pub fn resize(&mut self, size: u64) {
        self.pages.split_off(&size.div_ceil(PAGE));
        self.punch(size, size + PAGE);
        self.size = size;
    }

    pub fn read(&self, start: u64, len: u64) -> Vec<u8> {
        let (mut bytes, end) = (Vec::new(), self.size.min(start + len).max(start));
        for page in start / PAGE..end.div_ceil(PAGE) {
            bytes.extend_from_slice(&self.pages.get(&page).map_or(&ZEROS[..], |held| held)[within(page, start, end)]);
        }
        bytes
    }

    pub fn is_zero(&self, start: u64, end: u64) -> bool {
        let mut pages = self.pages.range(start / PAGE..end.div_ceil(PAGE));
        pages.all(|(&page, held)| held[within(page, start, end)] == ZEROS[within(page, start, end)])
    }
}
