//! The virtual rack: QEMU guests with BMCs, in a private network.
