//! The encoding of messages: fields in order, integers in native byte order, and one tag byte for an enum's variant.

use crate::kernel::Errno;
use core::slice::{Iter, IterMut};

/// A value that can be sent.
pub trait Wire: Sized {
    /// The size of the largest encoding.
    const MAX_BYTES: usize;

    /// Appends the encoding. `output` must have [`MAX_BYTES`](Self::MAX_BYTES) left.
    fn encode(&self, output: &mut IterMut<'_, u8>);

    /// `None` if `input` is too short or has an unknown tag.
    fn decode(input: &mut Iter<'_, u8>) -> Option<Self>;
}

/// A value's encoding, padded to a fixed size.
#[derive(Debug, Clone, Copy)]
#[repr(transparent)]
pub struct Frame<const BYTES: usize>(pub [u8; BYTES]);

impl<const BYTES: usize> Frame<BYTES> {
    /// Fails to compile if a `T` may not fit.
    pub fn encode<T: Wire>(value: &T) -> Self {
        const { assert!(T::MAX_BYTES <= BYTES) };
        let mut bytes = [0; BYTES];
        value.encode(&mut bytes.iter_mut());
        Self(bytes)
    }

    /// `None` if the bytes are no `T`.
    pub fn decode<T: Wire>(&self) -> Option<T> {
        T::decode(&mut self.0.iter())
    }
}

macro_rules! implement_for_integers {
    ($($type:ty),*) => {$(
        impl Wire for $type {
            const MAX_BYTES: usize = size_of::<Self>();

            fn encode(&self, output: &mut IterMut<'_, u8>) {
                for (byte, target) in self.to_ne_bytes().into_iter().zip(output) {
                    *target = byte;
                }
            }

            fn decode(input: &mut Iter<'_, u8>) -> Option<Self> {
                let (bytes, rest) = input.as_slice().split_first_chunk()?;
                *input = rest.iter();
                Some(Self::from_ne_bytes(*bytes))
            }
        }
    )*};
}
implement_for_integers!(u8, u16, u32, i32, u64);

impl Wire for bool {
    const MAX_BYTES: usize = 1;

    fn encode(&self, output: &mut IterMut<'_, u8>) {
        u8::from(*self).encode(output);
    }

    fn decode(input: &mut Iter<'_, u8>) -> Option<Self> {
        u8::decode(input).map(|byte| byte != 0)
    }
}

impl Wire for Errno {
    const MAX_BYTES: usize = u32::MAX_BYTES;

    fn encode(&self, output: &mut IterMut<'_, u8>) {
        self.0.encode(output);
    }

    fn decode(input: &mut Iter<'_, u8>) -> Option<Self> {
        u32::decode(input).map(Self)
    }
}

impl<T: Wire> Wire for Option<T> {
    const MAX_BYTES: usize = bool::MAX_BYTES + T::MAX_BYTES;

    fn encode(&self, output: &mut IterMut<'_, u8>) {
        self.is_some().encode(output);
        if let Some(value) = self {
            value.encode(output);
        }
    }

    fn decode(input: &mut Iter<'_, u8>) -> Option<Self> {
        if bool::decode(input)? { T::decode(input).map(Some) } else { Some(None) }
    }
}

impl<T: Wire + Copy + Default, const N: usize> Wire for [T; N] {
    const MAX_BYTES: usize = N * T::MAX_BYTES;

    fn encode(&self, output: &mut IterMut<'_, u8>) {
        for item in self {
            item.encode(output);
        }
    }

    fn decode(input: &mut Iter<'_, u8>) -> Option<Self> {
        let mut items = [T::default(); N];
        for item in &mut items {
            *item = T::decode(input)?;
        }
        Some(items)
    }
}

/// Defines a structure that implements [`Wire`].
macro_rules! wire_struct {
    ($(#[$attribute:meta])* pub struct $name:ident { $($(#[$doc:meta])* pub $field:ident: $type:ty,)* }) => {
        $(#[$attribute])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub struct $name { $($(#[$doc])* pub $field: $type,)* }

        impl $crate::protocol::codec::Wire for $name {
            const MAX_BYTES: usize = 0 $(+ <$type>::MAX_BYTES)*;

            fn encode(&self, output: &mut core::slice::IterMut<'_, u8>) {
                $(self.$field.encode(output);)*
            }

            fn decode(input: &mut core::slice::Iter<'_, u8>) -> Option<Self> {
                Some(Self { $($field: <$type>::decode(input)?,)* })
            }
        }
    };
}

/// Defines an enum that implements [`Wire`]. A variant has named fields or none, and its comment covers them.
macro_rules! wire_enum {
    ($(#[$attribute:meta])* pub enum $name:ident {
        $($(#[$doc:meta])* $variant:ident $({ $($field:ident: $type:ty),* })?,)*
    }) => {
        $(#[$attribute])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum $name { $($(#[$doc])* $variant $({ $(#[allow(missing_docs)] $field: $type),* })?,)* }

        const _: () = {
            enum Tag { $($variant,)* }

            impl $crate::protocol::codec::Wire for $name {
                const MAX_BYTES: usize = {
                    let mut largest = 0;
                    $(
                        let bytes = 0 $($(+ <$type>::MAX_BYTES)*)?;
                        largest = if bytes > largest { bytes } else { largest };
                    )*
                    u8::MAX_BYTES + largest
                };

                fn encode(&self, output: &mut core::slice::IterMut<'_, u8>) {
                    match self {
                        $(Self::$variant $({ $($field),* })? => {
                            (Tag::$variant as u8).encode(output);
                            $($($field.encode(output);)*)?
                        })*
                    }
                }

                fn decode(input: &mut core::slice::Iter<'_, u8>) -> Option<Self> {
                    let tag = u8::decode(input)?;
                    $(if tag == Tag::$variant as u8 {
                        return Some(Self::$variant $({ $($field: <$type>::decode(input)?),* })?);
                    })*
                    None
                }
            }
        };
    };
}
