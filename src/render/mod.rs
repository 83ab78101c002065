//! Templates, Butane and Ignition. Pure.
