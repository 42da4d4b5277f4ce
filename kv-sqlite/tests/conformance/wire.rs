//! Carries plain values between two runs of this one program, so it trusts what it reads.

use std::collections::VecDeque;
use std::io::{self, Read, Write};

/// Values in a row, taken in the order in which they were put.
#[derive(Default)]
pub(crate) struct Frame(VecDeque<u8>);

pub(crate) trait Wire {
    fn put(&self, frame: &mut Frame);
    fn take(frame: &mut Frame) -> Self;
}

impl Frame {
    pub(crate) fn of(value: &impl Wire) -> Self {
        Self::default().and(value)
    }

    pub(crate) fn and(mut self, value: &impl Wire) -> Self {
        value.put(&mut self);
        self
    }

    pub(crate) fn take<T: Wire>(&mut self) -> T {
        T::take(self)
    }

    pub(crate) fn send(mut self, pipe: &mut impl Write) -> io::Result<()> {
        let bytes = self.0.make_contiguous();
        pipe.write_all(&[&bytes.len().to_le_bytes()[..], bytes].concat())?;
        pipe.flush()
    }

    pub(crate) fn receive(pipe: &mut impl Read) -> io::Result<Self> {
        let mut length = [0; _];
        pipe.read_exact(&mut length)?;
        let mut bytes = vec![0; usize::from_le_bytes(length)];
        pipe.read_exact(&mut bytes)?;
        Ok(Self(bytes.into()))
    }
}

/// Carries a type as another: `Type as Carrier, into the carrier, back from it`.
macro_rules! carry {
    ($type:ty as $carrier:ty, $into:expr, $back:expr) => {
        impl $crate::wire::Wire for $type {
            fn put(&self, frame: &mut $crate::wire::Frame) {
                let into: fn(&Self) -> $carrier = $into;
                into(self).put(frame);
            }

            fn take(frame: &mut $crate::wire::Frame) -> Self {
                let back: fn($carrier) -> Self = $back;
                back(frame.take())
            }
        }
    };
}
pub(crate) use carry;

impl Wire for u64 {
    fn put(&self, frame: &mut Frame) {
        frame.0.extend(&self.to_le_bytes());
    }

    fn take(frame: &mut Frame) -> Self {
        let mut bytes = [0; _];
        frame.0.read_exact(&mut bytes).unwrap();
        Self::from_le_bytes(bytes)
    }
}

pub(crate) struct Bytes(pub(crate) Vec<u8>);

impl Wire for Bytes {
    fn put(&self, frame: &mut Frame) {
        (self.0.len() as u64).put(frame);
        frame.0.extend(&self.0);
    }

    fn take(frame: &mut Frame) -> Self {
        let mut bytes = vec![0; frame.take::<u64>() as usize];
        frame.0.read_exact(&mut bytes).unwrap();
        Self(bytes)
    }
}

impl<T: Wire> Wire for Vec<T> {
    fn put(&self, frame: &mut Frame) {
        (self.len() as u64).put(frame);
        self.iter().for_each(|item| item.put(frame));
    }

    fn take(frame: &mut Frame) -> Self {
        (0..frame.take::<u64>()).map(|_| frame.take()).collect()
    }
}

impl<T: Wire> Wire for Option<T> {
    fn put(&self, frame: &mut Frame) {
        self.is_some().put(frame);
        self.iter().for_each(|value| value.put(frame));
    }

    fn take(frame: &mut Frame) -> Self {
        frame.take::<bool>().then(|| frame.take())
    }
}

impl<T: Wire, E: Wire> Wire for Result<T, E> {
    fn put(&self, frame: &mut Frame) {
        self.is_ok().put(frame);
        match self {
            Ok(value) => value.put(frame),
            Err(error) => error.put(frame),
        }
    }

    fn take(frame: &mut Frame) -> Self {
        match frame.take() {
            true => Ok(frame.take()),
            false => Err(frame.take()),
        }
    }
}

macro_rules! tuples {
    ($(($($field:tt $type:ident),*))*) => {$(
        impl<$($type: Wire),*> Wire for ($($type,)*) {
            fn put(&self, frame: &mut Frame) {
                $(self.$field.put(frame);)*
            }

            fn take(frame: &mut Frame) -> Self {
                ($(frame.take::<$type>(),)*)
            }
        }
    )*};
}
tuples!((0 A, 1 B) (0 A, 1 B, 2 C) (0 A, 1 B, 2 C, 3 D));

carry!(() as u64, |()| 0, drop);
carry!(bool as u64, |it| u64::from(*it), |it| it != 0);
carry!(String as Bytes, |it| Bytes(it.clone().into()), |it| {
    String::from_utf8(it.0).unwrap()
});
