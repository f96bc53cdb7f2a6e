//! The model on the wire.
//!
//! Messages and model structs use the same field names, and [`messages!`] pairs them up. It names every field of both
//! sides, so a field added to only one of them fails the build.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tenon_model::{Key, Labels, Resources};

/// A model type with the wire form `W`.
pub trait Convert<W>: Sized {
    fn to_wire(&self) -> W;
    fn from_wire(wire: W) -> Result<Self, Invalid>;
}

/// A message that breaks its contract.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{field}: {cause}")]
pub struct Invalid {
    field: String,
    cause: String,
}

impl Invalid {
    fn new(cause: impl ToString) -> Self {
        Self { field: String::new(), cause: cause.to_string() }
    }

    fn within(self, parent: impl std::fmt::Display) -> Self {
        let dot = if self.field.is_empty() || self.field.starts_with('[') { "" } else { "." };
        Self { field: format!("{parent}{dot}{}", self.field), ..self }
    }
}

impl From<Invalid> for tonic::Status {
    fn from(invalid: Invalid) -> Self {
        Self::invalid_argument(invalid.to_string())
    }
}

/// Lets a type stand in a message field, which is always optional on the wire.
macro_rules! required {
    ($model:ty => $wire:ty) => {
        impl Convert<Option<$wire>> for $model {
            fn to_wire(&self) -> Option<$wire> {
                Some(Convert::<$wire>::to_wire(self))
            }

            fn from_wire(wire: Option<$wire>) -> Result<Self, Invalid> {
                Convert::<$wire>::from_wire(wire.ok_or_else(|| Invalid::new("is required"))?)
            }
        }
    };
}

macro_rules! messages {
    ($($model:ty => $wire:path { $($field:ident)* })*) => {$(
        impl Convert<$wire> for $model {
            fn to_wire(&self) -> $wire {
                $wire { $($field: self.$field.to_wire(),)* }
            }

            fn from_wire(wire: $wire) -> Result<Self, Invalid> {
                Ok(Self { $($field: Convert::from_wire(wire.$field).map_err(|error| error.within(stringify!($field)))?,)* })
            }
        }

        required!($model => $wire);
    )*};
}

macro_rules! enums {
    ($($model:ty => $wire:ty { $($variant:ident)* })*) => {$(
        impl Convert<i32> for $model {
            fn to_wire(&self) -> i32 {
                match self { $(Self::$variant => <$wire>::$variant.into(),)* }
            }

            fn from_wire(wire: i32) -> Result<Self, Invalid> {
                $(if wire == <$wire>::$variant as i32 { return Ok(Self::$variant); })*
                Err(Invalid::new(format!("{wire} is not a known value")))
            }
        }
    )*};
}

macro_rules! unchanged {
    ($($type:ty),*) => {$(
        impl Convert<$type> for $type {
            fn to_wire(&self) -> Self {
                self.clone()
            }

            fn from_wire(wire: Self) -> Result<Self, Invalid> {
                Ok(wire)
            }
        }
    )*};
}

mod cluster;
mod provider;

unchanged!(bool, i32, i64, u32, String, Labels, BTreeMap<String, u32>);

/// Every float on the wire is a price.
impl Convert<f64> for f64 {
    fn to_wire(&self) -> f64 {
        *self
    }

    fn from_wire(wire: f64) -> Result<Self, Invalid> {
        if wire.is_finite() && wire >= 0.0 { Ok(wire) } else { Err(Invalid::new(format!("{wire} is not a price"))) }
    }
}

impl Convert<u32> for u16 {
    fn to_wire(&self) -> u32 {
        (*self).into()
    }

    fn from_wire(wire: u32) -> Result<Self, Invalid> {
        wire.try_into().map_err(Invalid::new)
    }
}

impl Convert<String> for Key {
    fn to_wire(&self) -> String {
        self.to_string()
    }

    fn from_wire(wire: String) -> Result<Self, Invalid> {
        Ok(wire.into())
    }
}

impl Convert<BTreeMap<String, i64>> for Resources {
    fn to_wire(&self) -> BTreeMap<String, i64> {
        self.0.clone()
    }

    fn from_wire(wire: BTreeMap<String, i64>) -> Result<Self, Invalid> {
        Ok(Self(wire))
    }
}

impl Convert<prost_types::Timestamp> for Timestamp {
    fn to_wire(&self) -> prost_types::Timestamp {
        prost_types::Timestamp { seconds: self.as_second(), nanos: self.subsec_nanosecond() }.normalized()
    }

    fn from_wire(wire: prost_types::Timestamp) -> Result<Self, Invalid> {
        Self::new(wire.seconds, wire.nanos).map_err(Invalid::new)
    }
}

impl Convert<prost_types::Duration> for Duration {
    fn to_wire(&self) -> prost_types::Duration {
        (*self).try_into().unwrap_or(prost_types::Duration { seconds: i64::MAX, nanos: 0 })
    }

    fn from_wire(wire: prost_types::Duration) -> Result<Self, Invalid> {
        match (u64::try_from(wire.seconds), u32::try_from(wire.nanos)) {
            (Ok(seconds), Ok(nanos)) => Ok(Self::new(seconds, nanos)),
            _ => Err(Invalid::new("is negative")),
        }
    }
}

required!(Timestamp => prost_types::Timestamp);
required!(Duration => prost_types::Duration);

impl<T: Convert<W>, W> Convert<Option<W>> for Option<T> {
    fn to_wire(&self) -> Option<W> {
        self.as_ref().map(T::to_wire)
    }

    fn from_wire(wire: Option<W>) -> Result<Self, Invalid> {
        wire.map(T::from_wire).transpose()
    }
}

impl<T: Convert<W>, W> Convert<Vec<W>> for Vec<T> {
    fn to_wire(&self) -> Vec<W> {
        self.iter().map(T::to_wire).collect()
    }

    fn from_wire(wire: Vec<W>) -> Result<Self, Invalid> {
        let item = |(index, item)| T::from_wire(item).map_err(|error| error.within(format_args!("[{index}]")));
        wire.into_iter().enumerate().map(item).collect()
    }
}

impl<T: Convert<W>, W> Convert<W> for Arc<T> {
    fn to_wire(&self) -> W {
        T::to_wire(self)
    }

    fn from_wire(wire: W) -> Result<Self, Invalid> {
        T::from_wire(wire).map(Arc::new)
    }
}
