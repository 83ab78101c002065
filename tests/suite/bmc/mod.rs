//! IPMI and Redfish, against simulators.
