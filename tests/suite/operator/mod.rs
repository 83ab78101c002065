//! Finding out what is wrong, and getting a rack in.

mod assets;
mod diagnosis;
mod doctor;
mod explain;
mod inventory;
mod mirror;
mod near_misses;
mod placeholders;
mod signatures;
