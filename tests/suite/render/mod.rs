//! Rendered configs, against the programs that consume them.
