//! Defines rows, and measures them.

mod child;
mod measurement;
mod row;
mod side;
mod stage;

pub use child::{resident_bytes, serve_if_child};
pub use measurement::{Measurement, Sample, quantile};
pub use row::{Row, Section, Sides, Target, Unit};
pub use side::Side;
pub(crate) use side::{operations, typed};
pub use stage::{Role, Stage, measure};
