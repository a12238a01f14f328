use std::net::{IpAddr, SocketAddr};

use http::{HeaderValue, Request};
use proptest::prelude::*;
use rateweir::*;

use crate::support::*;

const PROXY: &str = "10.0.0.1";

fn resolve(clients: &ClientAddress, peer: &str, headers: &[(&'static str, &[u8])]) -> String {
    let mut request = Request::new(()).into_parts().0;
    request.extensions.insert(SocketAddr::new(peer.parse().unwrap(), 4000));
    for (name, value) in headers {
        request.headers.append(*name, HeaderValue::from_bytes(value).unwrap());
    }
    clients.resolve(&request).unwrap().to_string()
}

fn trusting() -> ClientAddress {
    ClientAddress::behind(["10.0.0.0/8", " fd00::/8 ", "::ffff:192.168.0.0/120", "::1"]).unwrap()
}

#[test]
fn headers_count_only_behind_named_proxies() {
    let forged: &[(_, &[u8])] = &[("x-forwarded-for", b"1.1.1.1"), ("forwarded", b"for=2.2.2.2")];
    assert_eq!(resolve(&ClientAddress::peer(), PROXY, forged), PROXY);
    assert_eq!(resolve(&trusting(), "203.0.113.5", forged), "203.0.113.5");
    assert_eq!(resolve(&trusting(), "::ffff:10.0.0.1", forged), "1.1.1.1");
    assert_eq!(resolve(&trusting(), "192.168.0.9", forged), "1.1.1.1");
    assert_eq!(
        resolve(&trusting().header(ForwardingHeader::Forwarded), "fd00::1", forged),
        "2.2.2.2"
    );
    assert_eq!(resolve(&trusting(), PROXY, &forged[1..]), PROXY);
    assert!(
        ClientAddress::behind(["10.0.0.0/33"]).unwrap_err().to_string().contains("10.0.0.0/33")
    );
}

#[test]
fn x_forwarded_for_is_read_from_the_right() {
    for (value, client) in [
        ("6.6.6.6, 1.2.3.4, 10.9.9.9", "1.2.3.4"),
        ("\t1.2.3.4:5678 ,, ", "1.2.3.4"),
        ("2001:DB8::1", "2001:db8::1"),
        ("[2001:db8::1]", "2001:db8::1"),
        ("[2001:db8::1]:443,[fd00::2]:1", "2001:db8::1"),
        ("::ffff:1.2.3.4, ::ffff:10.0.0.7", "1.2.3.4"),
        ("\"junk, 1.2.3.4", "1.2.3.4"),
        ("10.3.3.3, 10.2.2.2", "10.3.3.3"),
        ("1.2.3.4, junk, 10.2.2.2", "10.2.2.2"),
        ("1.2.3.4, unknown", PROXY),
        ("1.2.3.4:99999", PROXY),
        ("1.2.3.04", PROXY),
        ("[1.2.3.4]", PROXY),
        ("fe80::1%eth0", PROXY),
        ("1.2.3.4 5.6.7.8", PROXY),
        ("", PROXY),
    ] {
        assert_eq!(
            resolve(&trusting(), PROXY, &[("x-forwarded-for", value.as_bytes())]),
            client,
            "{value:?}"
        );
    }
    let lines: [&[u8]; 3] = [b"6.6.6.6", b"\xff, 1.2.3.4", b"10.2.2.2"];
    assert_eq!(
        resolve(&trusting(), PROXY, &lines.map(|line| ("x-forwarded-for", line))),
        "1.2.3.4"
    );
}

#[test]
fn forwarded_is_read_from_the_right_and_respects_quotes() {
    for (value, client) in [
        ("for=6.6.6.6, For=1.2.3.4;proto=https, by=x; for=10.2.2.2", "1.2.3.4"),
        (r#"for="[2001:db8::1]:4711""#, "2001:db8::1"),
        (r#"for="1.2.3.4:_hidden""#, "1.2.3.4"),
        (r#"for="open, for=1.2.3.4"#, "1.2.3.4"),
        (r#"for=1.2.3.4;host="a,for=6.6.6.6;b=\",for=7.7.7.7;c=\\""#, "1.2.3.4"),
        ("for=1.2.3.4;for=6.6.6.6", PROXY),
        ("for=6.6.6.6, proto=https", PROXY),
        ("for=_hidden", PROXY),
        ("for=\"", PROXY),
    ] {
        assert_eq!(
            resolve(
                &trusting().header(ForwardingHeader::Forwarded),
                PROXY,
                &[("forwarded", value.as_bytes())]
            ),
            client,
            "{value:?}"
        );
    }
}

#[test]
fn a_hop_count_picks_one_entry() {
    let headers: &[(_, &[u8])] = &[("x-forwarded-for", b"junk, 2.2.2.2, 1.1.1.1")];
    let found = [1, 2, 3, 4].map(|hops| resolve(&ClientAddress::behind_hops(hops), PROXY, headers));
    assert_eq!(found, ["1.1.1.1", "2.2.2.2", PROXY, PROXY]);
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn nothing_that_the_client_sends_changes_its_address(sent in r#"([",;\\= \[\]:]|for=|1\.1\.1\.1|10\.0\.0\.2|::1|é){0,12}"#, last: u8) {
        let client = IpAddr::from([203, 0, 113, last]);
        for (header, name, added) in [
            (ForwardingHeader::XForwardedFor, "x-forwarded-for", client.to_string()),
            (ForwardingHeader::Forwarded, "forwarded", format!("for=\"{client}:80\";proto=https")),
        ] {
            for clients in [trusting(), ClientAddress::behind_hops(1)] {
                prop_assert_eq!(resolve(&clients.header(header), PROXY, &[(name, format!("{sent}, {added}").as_bytes())]), client.to_string());
            }
        }
    }
}
