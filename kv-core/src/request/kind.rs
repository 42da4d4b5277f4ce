//! Markers that give each [`WriteRequest`](super::WriteRequest) its setters and its output.

use crate::backend::Outcome;
use crate::{Conditional, Revision};

/// A kind of write. It is implemented only in this crate.
pub trait Kind: sealed::Sealed {
    /// What awaiting the write gives.
    type Output;

    /// Gives `None` for an outcome that this kind of write cannot have.
    #[doc(hidden)]
    fn output(outcome: Outcome) -> Option<Self::Output>;
}

/// A kind of write that takes a TTL.
pub trait TakesTtl: Kind {}

/// A kind of write that takes the condition [`if_revision`](super::WriteRequest::if_revision).
pub trait TakesRevision: Kind {}

mod sealed {
    pub trait Sealed {}
}

macro_rules! kinds {
    ($($(#[$doc:meta])* $name:ident -> $output:ty $(: $($takes:ident),+)? {
        $($outcome:pat => $value:expr),+ $(,)?
    })+) => {$(
        $(#[$doc])*
        #[derive(Debug)]
        pub enum $name {}

        impl sealed::Sealed for $name {}
        $($(impl $takes for $name {})+)?

        impl Kind for $name {
            type Output = $output;

            #[inline]
            fn output(outcome: Outcome) -> Option<$output> {
                match outcome {
                    $($outcome => Some($value),)+
                    _ => None,
                }
            }
        }
    )+};
}

kinds! {
    /// A put.
    Put -> Revision: TakesTtl, TakesRevision {
        Outcome::Applied(revision) => revision,
    }
    /// An increment.
    Increment -> i64: TakesTtl {
        Outcome::Counted(count, _) => count,
    }
    /// An increment that also gives its revision.
    IncrementWithRevision -> (i64, Revision): TakesTtl {
        Outcome::Counted(count, revision) => (count, revision),
    }
    /// A touch.
    Touch -> Option<Revision>: TakesTtl, TakesRevision {
        Outcome::Applied(revision) => Some(revision),
        Outcome::Absent => None,
    }
    /// A delete.
    Delete -> bool: TakesRevision {
        Outcome::Applied(_) => true,
        Outcome::Absent => false,
    }
}

/// A write of kind `K` with a condition.
#[derive(Debug)]
pub struct If<K>(K);

impl<K> sealed::Sealed for If<K> {}
impl<K: TakesTtl> TakesTtl for If<K> {}

impl<K> Kind for If<K> {
    type Output = Conditional;

    #[inline]
    fn output(outcome: Outcome) -> Option<Conditional> {
        match outcome {
            Outcome::Applied(revision) => Some(Conditional::Applied(revision)),
            Outcome::Rejected(current) => Some(Conditional::Rejected(current)),
            Outcome::Counted(..) | Outcome::Absent | Outcome::Unchanged => None,
        }
    }
}
