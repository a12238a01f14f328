//! Who the client is.

use std::net::{IpAddr, SocketAddr};

use axum::extract::connect_info::{ConnectInfo, MockConnectInfo};
use http::{Extensions, request::Parts};
use ipnet::{IpNet, Ipv6Net};

use super::{Charge, ForwardingHeader, LayerError, charge::Status};

/// Finds a request's client address, in a way that the client cannot steer.
///
/// By default it is the peer's address. A forwarding header counts only behind proxies that you name,
/// and is read from the right. At an entry that is not an address the search stops, and the request is
/// charged to the proxy that passed it on.
///
/// The peer's address is taken from the request's extensions: axum's `ConnectInfo<SocketAddr>` or
/// `MockConnectInfo<SocketAddr>`, or a plain `SocketAddr`. For tonic see [`peer_from`](Self::peer_from).
///
/// ```
/// use rateweir::{ClientAddress, HttpLimit, Quota};
///
/// let clients = ClientAddress::behind(["10.0.0.0/8"])?;
///
/// let request = http::Request::builder()
///     .extension("10.1.1.1:4000".parse::<std::net::SocketAddr>()?)
///     .header("x-forwarded-for", "192.0.2.66, 203.0.113.7, 10.2.2.2")
///     .body(())?;
/// assert_eq!(clients.resolve(&request.into_parts().0), Some("203.0.113.7".parse()?));
///
/// let limit = HttpLimit::new("client", Quota::per_second(10), move |request| clients.charge(request));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct ClientAddress {
    proxies: Proxies,
    header: ForwardingHeader,
    ipv6_prefix: u8,
    peer_from: Option<fn(&Extensions) -> Option<SocketAddr>>,
}

#[derive(Clone, Debug)]
enum Proxies {
    Hops(usize),
    Networks(Vec<IpNet>),
}

impl ClientAddress {
    /// The client is the peer, and forwarding headers are ignored.
    pub fn peer() -> Self {
        Self::behind_hops(0)
    }

    /// Trusts the proxies in these networks, written like `10.0.0.0/8` or as single addresses. The
    /// client is the nearest hop outside them.
    ///
    /// # Errors
    ///
    /// If one of them is neither a network nor an address.
    pub fn behind(networks: impl IntoIterator<Item: AsRef<str>>) -> Result<Self, LayerError> {
        let parse = |text: &str| {
            let network = text
                .parse()
                .or_else(|_| text.parse().map(|address: IpAddr| address.into()))
                .map(unmapped);
            network.map_err(|_| {
                LayerError(format!(
                    "{text:?} is not a network or an address; write it like `10.0.0.0/8` or `::1`"
                ))
            })
        };
        let networks = networks
            .into_iter()
            .map(|text| parse(text.as_ref().trim()))
            .collect::<Result<_, _>>()?;
        Ok(Self { proxies: Proxies::Networks(networks), ..Self::peer() })
    }

    /// Trusts the nearest `proxies` hops, whatever their addresses. Use it only if nothing can reach
    /// the server except through all of them. A request with fewer hops is charged to the peer.
    pub fn behind_hops(proxies: usize) -> Self {
        Self {
            proxies: Proxies::Hops(proxies),
            header: ForwardingHeader::default(),
            ipv6_prefix: 64,
            peer_from: None,
        }
    }

    /// The header that the proxies write. The default is `X-Forwarded-For`.
    pub fn header(self, header: ForwardingHeader) -> Self {
        Self { header, ..self }
    }

    /// How many leading bits of an IPv6 address name one client, up to 128. The default is 64.
    pub fn ipv6_prefix(self, bits: u8) -> Self {
        Self { ipv6_prefix: bits, ..self }
    }

    /// Where the server keeps the peer's address.
    ///
    /// ```
    /// use tonic::transport::server::TcpConnectInfo;
    ///
    /// let clients = rateweir::ClientAddress::peer()
    ///     .peer_from(|extensions| extensions.get::<TcpConnectInfo>()?.remote_addr());
    /// ```
    pub fn peer_from(self, peer_from: fn(&Extensions) -> Option<SocketAddr>) -> Self {
        Self { peer_from: Some(peer_from), ..self }
    }

    /// The client's address, with IPv4-mapped ones unmapped; `None` if the server gave no peer address.
    #[inline]
    pub fn resolve(&self, request: &Parts) -> Option<IpAddr> {
        let peer = match self.peer_from {
            Some(peer_from) => peer_from(&request.extensions)?.ip(),
            None => usual_peer(&request.extensions)?.ip(),
        };
        let peer = peer.to_canonical();
        Some(if let Proxies::Hops(0) = self.proxies {
            peer
        } else {
            self.through_proxies(peer, request)
        })
    }

    /// One token from the client's address, or its IPv6 network. If the server gave no peer address,
    /// the request gets a 500 that says how to fix that.
    #[inline]
    pub fn charge(&self, request: &Parts) -> Charge {
        match self.resolve(request) {
            Some(IpAddr::V6(address)) => {
                let network = Ipv6Net::new(address, self.ipv6_prefix)
                    .map_or(address, |network| network.network());
                Charge::new(network.into(), Status::Due)
            }
            Some(IpAddr::V4(address)) => Charge::new(address.to_ipv6_mapped().into(), Status::Due),
            None => Charge::new(0, Status::NoPeerAddress),
        }
    }

    fn through_proxies(&self, peer: IpAddr, request: &Parts) -> IpAddr {
        let mut hops = self.header.hops(&request.headers);
        match &self.proxies {
            Proxies::Hops(count) => hops.nth(count - 1).flatten().unwrap_or(peer),
            Proxies::Networks(trusted) => {
                let mut client = peer;
                while trusted.iter().any(|network| network.contains(&client)) {
                    let Some(Some(next)) = hops.next() else { break };
                    client = next;
                }
                client
            }
        }
    }
}

/// Addresses are unmapped before they are compared, so networks must be too.
fn unmapped(network: IpNet) -> IpNet {
    match (network.addr().to_canonical(), network.prefix_len().checked_sub(96)) {
        (address @ IpAddr::V4(_), Some(bits)) => IpNet::new(address, bits).unwrap_or(network),
        _ => network,
    }
}

#[inline]
fn usual_peer(extensions: &Extensions) -> Option<&SocketAddr> {
    let from_axum = extensions.get::<ConnectInfo<SocketAddr>>().map(|info| &info.0);
    from_axum
        .or_else(|| extensions.get())
        .or_else(|| extensions.get::<MockConnectInfo<SocketAddr>>().map(|info| &info.0))
}
