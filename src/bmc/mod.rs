//! Management controllers: IPMI and Redfish.
