//! The client's address, where a proxy stands between.

use std::net::{IpAddr, SocketAddr};

use hyper::HeaderMap;
use ipnet::IpNet;

/// Each proxy adds the address that it saw to `X-Forwarded-For`, and whatever comes before the first
/// that we trust is the client's own word. `Forwarded` is not read, since a proxy that does not set
/// it passes it on.
pub fn client_address(peer: IpAddr, headers: &HeaderMap, proxies: &[IpNet]) -> IpAddr {
    let is_proxy = |address: IpAddr| proxies.iter().any(|network| network.contains(&address));
    let lines = headers.get_all("x-forwarded-for").into_iter().rev();
    let mut hops = lines.flat_map(|line| line.to_str().unwrap_or_default().rsplit(','));
    let mut client = peer;
    while is_proxy(client)
        && let Some(hop) = hops.next().map(str::trim)
        && let Ok(address) = hop.parse().or_else(|_| hop.parse().map(|at: SocketAddr| at.ip()))
    {
        client = IpAddr::to_canonical(&address);
    }
    client
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_a_trusted_proxy_added_counts() {
        let proxies = ["10.0.0.0/24".parse().unwrap()];
        let table: [(&str, &[&str], &str); 9] = [
            ("192.0.2.9", &["192.0.2.1"], "192.0.2.9"),
            ("10.0.0.1", &[], "10.0.0.1"),
            ("10.0.0.1", &["192.0.2.1"], "192.0.2.1"),
            ("10.0.0.1", &["192.0.2.1, 192.0.2.9"], "192.0.2.9"),
            ("10.0.0.1", &["192.0.2.1", "192.0.2.9,10.0.0.2"], "192.0.2.9"),
            ("10.0.0.1", &["192.0.2.1, unknown"], "10.0.0.1"),
            ("10.0.0.1", &["192.0.2.1:4711"], "192.0.2.1"),
            ("10.0.0.1", &["[2001:db8::1]:4711"], "2001:db8::1"),
            ("10.0.0.1", &["::ffff:192.0.2.1"], "192.0.2.1"),
        ];
        for (peer, lines, wanted) in table {
            let mut headers = HeaderMap::new();
            for line in lines {
                headers.append("x-forwarded-for", line.parse().unwrap());
            }
            let client = client_address(peer.parse().unwrap(), &headers, &proxies);
            assert_eq!(client.to_string(), wanted, "{lines:?}");
        }
    }
}
