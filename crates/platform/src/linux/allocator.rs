//! Aligns blocks by hand, so that glibc can use them again once they are freed.
//!
//! For an aligned block, glibc looks for more room than was asked for, and then frees both ends of it.
//! If small values settle in those ends, the gap that the block leaves is too short for the next one
//! (glibc's bug 14581). zlib asks for such a block for each git object, so the heap would grow by
//! tens of kilobytes with each object that is read.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ptr;

/// `malloc` aligns every block to this many bytes.
const USUAL_ALIGNMENT: usize = align_of::<libc::max_align_t>();

#[global_allocator]
static ALLOCATOR: AligningAllocator = AligningAllocator;

/// The system's allocator, which is never asked for more than its usual alignment. An aligned block
/// lies in a longer one, and the word before it says how far in.
struct AligningAllocator;

// SAFETY: a block of the usual alignment is the system's own. Any other lies wholly inside one of the
// system's, which is freed with the address and the layout that it was made with.
unsafe impl GlobalAlloc for AligningAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller promises that the layout is not empty, and padding only adds to it.
        unsafe { allocate_with(layout, |layout| System.alloc(layout)) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the same holds here.
        unsafe { allocate_with(layout, |layout| System.alloc_zeroed(layout)) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        if layout.align() <= USUAL_ALIGNMENT {
            // SAFETY: the system made this block with this layout.
            return unsafe { System.dealloc(block, layout) };
        }
        // SAFETY: `allocate_with` padded this layout, and wrote the offset before the block.
        unsafe {
            let offset = block.cast::<usize>().sub(1).read();
            System.dealloc(block.sub(offset), padded(layout).unwrap_unchecked());
        }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        if layout.align() <= USUAL_ALIGNMENT {
            // SAFETY: the system made this block with this layout.
            return unsafe { System.realloc(block, layout, new_size) };
        }
        // SAFETY: the caller promises that the new size makes a valid layout that is not empty.
        unsafe {
            let new_block = self.alloc(Layout::from_size_align_unchecked(new_size, layout.align()));
            if !new_block.is_null() {
                ptr::copy_nonoverlapping(block, new_block, layout.size().min(new_size));
                self.dealloc(block, layout);
            }
            new_block
        }
    }
}

/// # Safety
/// `allocate` must return null, or a new block of the layout that it gets.
unsafe fn allocate_with(layout: Layout, allocate: impl FnOnce(Layout) -> *mut u8) -> *mut u8 {
    if layout.align() <= USUAL_ALIGNMENT {
        return allocate(layout);
    }
    let outer = padded(layout).map_or(ptr::null_mut(), allocate);
    if outer.is_null() {
        return outer;
    }
    let offset = layout.align() - outer.addr() % layout.align();
    // SAFETY: the offset is at most the padding. It is at least the usual alignment, so a word fits.
    unsafe {
        let block = outer.add(offset);
        block.cast::<usize>().sub(1).write(offset);
        block
    }
}

/// Returns a layout that has room for the given one wherever it starts, or None if that is too large.
fn padded(layout: Layout) -> Option<Layout> {
    let size = layout.size().checked_add(layout.align())?;
    Layout::from_size_align(size, USUAL_ALIGNMENT).ok()
}

#[cfg(test)]
mod tests {
    use std::alloc::{alloc_zeroed, dealloc, realloc};
    use std::collections::HashSet;
    use std::hint::black_box;
    use std::slice;

    use super::*;

    #[test]
    fn the_room_of_an_aligned_block_is_used_again_though_small_values_settle_beside_it() {
        #[repr(align(64))]
        struct LikeZlibState(#[allow(dead_code)] [u8; 47_000]);

        let rounds = 2000;
        let mut touched_mebibytes = HashSet::with_capacity(rounds);
        let mut kept = Vec::with_capacity(rounds);
        for _ in 0..rounds {
            let block = black_box(Box::<LikeZlibState>::new_uninit());
            touched_mebibytes.insert(block.as_ptr().addr() >> 20);
            drop(block);
            // These are all the sizes that an end of the block can have.
            kept.push([24, 40, 56, 72, 88, 104].map(|size| black_box(vec![1_u8; size])));
        }
        let count = touched_mebibytes.len();
        assert!(count < 10, "the blocks spread over {count} MiB");
    }

    #[test]
    fn a_block_keeps_its_alignment_and_its_bytes_as_it_grows_and_shrinks() {
        for alignment in (0..=13).map(|power| 1 << power) {
            let mut layout = Layout::from_size_align(100, alignment).unwrap();
            // SAFETY: each call gets the block's present layout, and only written bytes are read.
            unsafe {
                let mut block = alloc_zeroed(layout);
                assert_eq!(slice::from_raw_parts(block, 100), [0; 100]);
                for (size, byte) in [(1, 1), (5000, 2), (3 << 20, 3), (7, 4)] {
                    assert_eq!(black_box(block).addr() % alignment, 0);
                    block.write_bytes(byte, layout.size());
                    block = realloc(block, layout, size);
                    let copied = slice::from_raw_parts(block, layout.size().min(size));
                    assert!(copied.iter().all(|found| *found == byte));
                    layout = Layout::from_size_align(size, alignment).unwrap();
                }
                dealloc(block, layout);
            }
        }
    }
}
