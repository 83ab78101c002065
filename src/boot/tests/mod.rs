//! Tests of the pure core as a whole.
