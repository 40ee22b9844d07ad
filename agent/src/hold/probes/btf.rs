//! Looking a few names up in BTF, the kernel's description of its types. A general parser builds
//! all of its 100,000 types, which took most of the daemon's start and tens of megabytes.

use std::ffi::CStr;

const MAGIC: u32 = 0xeb9f;
const STRUCT: u32 = 4;
const UNION: u32 = 5;
const FUNCTION: u32 = 12;
/// typedef, volatile, const, restrict and a type's tag, which each stand for another type.
const ALIASES: [u32; 5] = [8, 9, 10, 11, 18];
const HEAD_BYTES: usize = 12;
const MEMBER_BYTES: usize = 12;

pub(super) struct Btf {
    bytes: Vec<u8>,
    names: usize,
    /// By id, less one.
    types: Vec<Type>,
    structures: Vec<u32>,
}

#[derive(Clone, Copy)]
struct Type {
    start: usize,
    kind: u32,
    count: usize,
}

impl Btf {
    /// `None` if it is damaged, or has a kind of type that is newer than this reader.
    pub(super) fn parse(bytes: Vec<u8>) -> Option<Self> {
        let mut btf = Self {
            bytes,
            names: 0,
            types: Vec::new(),
            structures: Vec::new(),
        };
        (btf.word(0)? & 0xffff == MAGIC).then_some(())?;
        let size_at = |at| btf.word(at).map(|word| word as usize);
        let mut start = size_at(4)? + size_at(8)?;
        let end = start + size_at(12)?;
        btf.names = size_at(4)? + size_at(16)?;
        while start < end {
            let about = btf.word(start + 4)?;
            let (kind, count) = (about >> 24 & 0x7f, about as usize & 0xff_ffff);
            btf.types.push(Type { start, kind, count });
            if kind == STRUCT {
                btf.structures.push(btf.types.len() as u32);
            }
            start += HEAD_BYTES + tail_bytes(kind, count)?;
        }
        Some(btf)
    }

    /// The ids of the structures of this name.
    pub(super) fn structures(&self, name: &str) -> impl Iterator<Item = u32> {
        (self.structures.iter().copied()).filter(move |&id| self.is_called(id, name))
    }

    pub(super) fn function(&self, name: &str) -> Option<u32> {
        let mut ids = (1..).zip(&self.types);
        ids.find_map(|(id, it)| (it.kind == FUNCTION && self.is_called(id, name)).then_some(id))
    }

    /// In bytes. `path` is fields with dots between, as in C.
    pub(super) fn offset(&self, structure: u32, path: &str) -> Option<u32> {
        let step = |(id, bits), field| self.field(id, field).map(|(id, more)| (id, bits + more));
        let (_, bits) = path.split('.').try_fold((structure, 0_u32), step)?;
        bits.is_multiple_of(8).then_some(bits / 8)
    }

    /// A field's type and its offset in bits. It may be in a member that has no name.
    fn field(&self, id: u32, name: &str) -> Option<(u32, u32)> {
        let Type { start, kind, count } = self.get(id)?;
        if ALIASES.contains(&kind) {
            return self.field(self.word(start + 8)?, name);
        }
        matches!(kind, STRUCT | UNION).then_some(())?;
        (0..count).find_map(|index| {
            let member = start + HEAD_BYTES + index * MEMBER_BYTES;
            // The top byte is the width of a bit field.
            let (id, bits) = (self.word(member + 4)?, self.word(member + 8)? & 0xff_ffff);
            match self.name_at(member)? {
                [] => self.field(id, name).map(|(id, more)| (id, bits + more)),
                found => (found == name.as_bytes()).then_some((id, bits)),
            }
        })
    }

    fn get(&self, id: u32) -> Option<Type> {
        self.types.get((id as usize).checked_sub(1)?).copied()
    }

    fn is_called(&self, id: u32, name: &str) -> bool {
        let text = self.get(id).and_then(|it| self.text_at(it.start));
        text.and_then(|it| it.strip_prefix(name.as_bytes())?.first()) == Some(&0)
    }

    fn name_at(&self, at: usize) -> Option<&[u8]> {
        Some(
            CStr::from_bytes_until_nul(self.text_at(at)?)
                .ok()?
                .to_bytes(),
        )
    }

    /// A name, and all that follows it.
    fn text_at(&self, at: usize) -> Option<&[u8]> {
        self.bytes.get(self.names + self.word(at)? as usize..)
    }

    fn word(&self, at: usize) -> Option<u32> {
        Some(u32::from_le_bytes(*self.bytes.get(at..)?.first_chunk()?))
    }
}

/// What follows a type's head, as `linux/btf.h` lays it out for each kind.
fn tail_bytes(kind: u32, count: usize) -> Option<usize> {
    Some(match kind {
        2 | 7..=12 | 16 | 18 => 0,
        1 | 14 | 17 => 4,
        3 => 12,
        6 | 13 => 8 * count,
        STRUCT | UNION | 15 | 19 => 12 * count,
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `typedef struct { int b, c; } t; struct a { int b; union { t d; }; }; a();`
    fn example() -> Vec<u8> {
        let names = b"\0a\0b\0c\0d\0";
        let [a, b, c, d] = [1, 3, 5, 7];
        let types = [
            &[0, 1 << 24, 4, 32][..],
            &[0, STRUCT << 24 | 2, 8, b, 1, 0, c, 1, 32],
            &[0, 8 << 24, 2],
            &[0, UNION << 24 | 1, 8, d, 3, 0],
            &[a, FUNCTION << 24, 0],
            &[a, STRUCT << 24 | 2, 16, b, 1, 0, 0, 4, 64],
        ]
        .concat();
        let length = 4 * types.len() as u32;
        let header = [MAGIC | 1 << 16, 24, 0, length, length, names.len() as u32];
        [
            bytemuck::cast_slice(&header),
            bytemuck::cast_slice(&types),
            &names[..],
        ]
        .concat()
    }

    #[test]
    fn a_field_is_found_through_typedefs_and_unnamed_members() {
        let btf = Btf::parse(example()).unwrap();
        assert_eq!(btf.structures("a").collect::<Vec<_>>(), [6]);
        assert_eq!((btf.function("a"), btf.function("b")), (Some(5), None));
        let offsets = ["b", "d", "d.c", "c", "b.c"].map(|path| btf.offset(6, path));
        assert_eq!(offsets, [Some(0), Some(8), Some(12), None, None]);
    }

    #[test]
    fn types_that_are_cut_short_yield_nothing() {
        let whole = example();
        for length in 0..whole.len() - 1 {
            let btf = Btf::parse(whole[..length].into());
            assert_eq!(btf.and_then(|btf| btf.offset(6, "d.c")), None, "{length}");
        }
    }
}
