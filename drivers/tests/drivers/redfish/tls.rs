use std::sync::Arc;

use fencegate_drivers::{Error, ErrorKind, Power, Reading, Trust};
use fencegate_sim::Tls;
use fencegate_sim::redfish::Bmc;
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};
use rcgen::{PublicKeyData, SigningKey};
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::PrivatePkcs8KeyDer;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

use super::{SYSTEM, pin, spec, start, start_with};
use crate::support::{self, Device, failure, serve_bytes};

/// Reads through `trust`, and asserts that an untrusted device saw no request.
async fn read(tls: &Tls, trust: Trust) -> Result<Reading, Error> {
    let (_machine, bmc, _) = start_with(Bmc::builder().tls(tls)).await;
    let mut spec = spec(&bmc, SYSTEM);
    spec.trust = trust;
    let result = Device::open(spec).read().await;
    assert_eq!(bmc.counts().requests, usize::from(result.is_ok()));
    result
}

fn authority(der: &[u8]) -> Trust {
    Trust::Authorities(vec![der.to_vec().into()])
}

fn params(name: &str) -> CertificateParams {
    CertificateParams::new([name.to_owned()]).unwrap()
}

fn as_authority(mut params: CertificateParams) -> CertificateParams {
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(DnType::CommonName, "authority");
    params
}

fn expired(mut params: CertificateParams) -> CertificateParams {
    params.not_after = rcgen::date_time_ymd(2001, 1, 1);
    params
}

fn self_signed(params: &CertificateParams) -> Tls {
    let key = KeyPair::generate().unwrap();
    Tls::new(params.self_signed(&key).unwrap().der().to_vec(), key.serialize_der())
}

/// A certificate without a version field or extensions, which rcgen cannot make.
fn version_1(key: &KeyPair) -> Vec<u8> {
    let der = |tag: u8, parts: &[&[u8]]| {
        let content = parts.concat();
        let header = match u16::try_from(content.len()).unwrap().to_be_bytes() {
            [0, low @ 0..128] => vec![tag, low],
            [0, low] => vec![tag, 0x81, low],
            [high, low] => vec![tag, 0x82, high, low],
        };
        [header, content].concat()
    };
    let sequence = |parts: &[&[u8]]| der(0x30, parts);
    let ecdsa_with_sha256 = sequence(&[&der(6, &[&[0x2a, 0x86, 0x48, 0xce, 0x3d, 4, 3, 2]])]);
    let common_name = sequence(&[&der(6, &[&[0x55, 4, 3]]), &der(0x0c, &[b"bmc"])]);
    let name = sequence(&[&der(0x31, &[&common_name])]);
    let dates = sequence(&[&der(0x17, &[b"100101000000Z"]), &der(0x17, &[b"110101000000Z"])]);
    let (serial, public_key) = (der(2, &[&[1]]), key.subject_public_key_info());
    let body = sequence(&[&serial, &ecdsa_with_sha256, &name, &dates, &name, &public_key]);
    let signature = KeyPair::generate().unwrap().sign(&body).unwrap();
    sequence(&[&body, &ecdsa_with_sha256, &der(3, &[&[0], &signature])])
}

#[tokio::test]
async fn an_untrusted_certificate_gets_no_request_and_its_error_gives_the_pin() {
    let (tls, other) = (Tls::self_signed().unwrap(), Tls::self_signed().unwrap());
    for trust in [Trust::SystemRoots, authority(other.der()), Trust::Pins(vec![pin(&other)])] {
        let text = failure(read(&tls, trust).await, ErrorKind::Untrusted);
        assert!(text.contains(&format!("`tls: {{pin: \"{}\"}}`", tls.pin())), "{text}");
    }
    read(&tls, Trust::Pins(vec![pin(&other), pin(&tls)])).await.unwrap();
}

#[tokio::test]
async fn an_authority_vouches_only_for_the_right_name_and_dates() {
    let (ca_key, ca) = (KeyPair::generate().unwrap(), as_authority(params("ca.example")));
    let trust = authority(ca.self_signed(&ca_key).unwrap().der());
    let issuer = Issuer::new(ca, ca_key);
    for (params, trusted) in [
        (params("127.0.0.1"), true),
        (params("other.example"), false),
        (expired(params("127.0.0.1")), false),
    ] {
        let key = KeyPair::generate().unwrap();
        let issued = params.signed_by(&key, &issuer).unwrap().der().to_vec();
        let issued = Tls::new(issued, key.serialize_der());
        assert_eq!(read(&issued, trust.clone()).await.is_ok(), trusted);
        read(&issued, Trust::Pins(vec![pin(&issued)])).await.unwrap();

        // What `openssl req -x509` makes, given as its own authority.
        let own = self_signed(&as_authority(params));
        assert_eq!(read(&own, authority(own.der())).await.is_ok(), trusted);
    }
}

#[tokio::test]
async fn a_version_1_certificate_works_when_pinned_but_only_with_its_own_key() {
    use rcgen::{PKCS_ECDSA_P256_SHA256, PKCS_ECDSA_P384_SHA384, PKCS_RSA_SHA256};
    for algorithm in [&PKCS_ECDSA_P256_SHA256, &PKCS_ECDSA_P384_SHA384, &PKCS_RSA_SHA256] {
        let [key, other_key] = [(); 2].map(|()| KeyPair::generate_for(algorithm).unwrap());
        let genuine = Tls::new(version_1(&key), key.serialize_der());
        let copied = Tls::new(genuine.der().to_vec(), other_key.serialize_der());
        let text = failure(read(&genuine, Trust::SystemRoots).await, ErrorKind::Untrusted);
        assert!(text.contains(&genuine.pin()) && text.contains("it is self-signed"), "{text}");
        for version in [std::convert::identity, Tls::tls12_only] {
            for trust in [Trust::Pins(vec![pin(&genuine)]), Trust::Insecure] {
                read(&version(genuine.clone()), trust.clone()).await.unwrap();
                let text =
                    failure(read(&version(copied.clone()), trust).await, ErrorKind::Untrusted);
                assert!(text.contains("did not prove"), "{text}");
            }
        }
    }
}

#[tokio::test]
async fn firmware_with_no_shared_cipher_or_version_is_named_as_the_cause() {
    let (handshake_failure, protocol_version) = (40, 70);
    for alert in [handshake_failure, protocol_version] {
        let address = serve_bytes(vec![21, 3, 1, 0, 2, 2, alert]).await;
        let device =
            Device::open(support::spec(&format!("redfish://{address}"), "admin", "secret"));
        let text = failure(device.read().await, ErrorKind::Untrusted);
        assert!(text.contains("use IPMI or `agent://fence_redfish`"), "{text}");
    }
}

#[tokio::test]
async fn a_plain_http_port_is_named_as_the_cause() {
    let (_machine, bmc, _) = start().await;
    let mut spec = spec(&bmc, SYSTEM);
    spec.address = spec.address.replace("+http", "");
    assert!(failure(Device::open(spec).read().await, ErrorKind::Untrusted).contains("not TLS"));
}

/// Answers every request with `reply`, and hangs up without `close_notify`.
async fn serve_abruptly(reply: String, provider: CryptoProvider) -> Device {
    let acceptor = acceptor(provider);
    let (listener, device) = listen().await;
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let mut stream = acceptor.accept(stream).await.unwrap();
            let mut head = Vec::new();
            while !head.ends_with(b"\r\n\r\n") {
                head.push(stream.read_u8().await.unwrap());
            }
            stream.write_all(reply.as_bytes()).await.unwrap();
            stream.flush().await.unwrap();
        }
    });
    device
}

fn acceptor(provider: CryptoProvider) -> tokio_rustls::TlsAcceptor {
    let key = KeyPair::generate().unwrap();
    let certificate = params("bmc").self_signed(&key).unwrap().der().clone();
    let config = rustls::ServerConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![certificate], PrivatePkcs8KeyDer::from(key.serialize_der()).into());
    Arc::new(config.unwrap()).into()
}

async fn listen() -> (TcpListener, Device) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = format!("redfish://{}{SYSTEM}", listener.local_addr().unwrap());
    let mut spec = support::spec(&address, "admin", "secret");
    spec.trust = Trust::Insecure;
    (listener, Device::open(spec))
}

#[tokio::test]
async fn a_probe_gives_up_on_a_handshake_before_its_own_limit() {
    let (listener, device) = listen().await;
    let hello = async {
        let mut stream = listener.accept().await.unwrap().0;
        stream.read_u8().await.unwrap();
        tokio::time::pause();
        stream
    };
    let (read, _stream) = tokio::join!(super::status(&device), hello);
    assert!(failure(read, ErrorKind::TimedOut).contains("no TLS handshake within"));
}

const ON: &str = r#"{"PowerState":"On"}"#;

#[tokio::test]
async fn a_reply_that_ends_without_close_notify_is_read_unless_it_is_cut_short() {
    let chunk = format!("{:x}\r\n{ON}\r\n", ON.len());
    for (header, body, outcome) in [
        ("Connection: close", ON, Ok(Power::On)),
        ("Server: old", ON, Ok(Power::On)),
        ("Connection: close", ON.trim_end_matches('}'), Err(ErrorKind::Device)),
        (
            "Connection: close",
            &(ON.to_owned() + &" ".repeat(4 << 20))[..=4 << 20],
            Err(ErrorKind::Device),
        ),
        ("Content-Length: 99", ON, Err(ErrorKind::Unreachable)),
        ("Transfer-Encoding: chunked", &chunk, Err(ErrorKind::Unreachable)),
    ] {
        let reply = format!("HTTP/1.1 200 OK\r\n{header}\r\n\r\n{body}");
        let read = serve_abruptly(reply, aws_lc_rs::default_provider()).await.read().await;
        assert_eq!(read.map(|it| it.power).map_err(|it| it.kind()), outcome, "{header}");
    }
}

#[tokio::test]
async fn the_hello_is_short_and_a_server_can_still_insist_on_a_post_quantum_key() {
    let (listener, device) = listen().await;
    let mut record_header = [0; 5];
    tokio::select! {
        result = device.read() => panic!("{result:?}"),
        read = async { listener.accept().await?.0.read_exact(&mut record_header).await } => read.unwrap(),
    };
    let length = u16::from_be_bytes([record_header[3], record_header[4]]);
    assert!(length < 512, "{length} bytes");

    let kx_groups = vec![aws_lc_rs::kx_group::X25519MLKEM768];
    let provider = CryptoProvider { kx_groups, ..aws_lc_rs::default_provider() };
    let device = serve_abruptly(format!("HTTP/1.0 200 OK\r\n\r\n{ON}"), provider).await;
    assert_eq!(device.power().await, Power::On);
}

#[tokio::test]
async fn a_device_that_has_asked_for_a_post_quantum_key_gets_one_at_once_until_that_fails() {
    use rustls::HandshakeKind::{Full, FullWithHelloRetryRequest};

    let kx_groups = vec![aws_lc_rs::kx_group::X25519MLKEM768];
    let acceptor = acceptor(CryptoProvider { kx_groups, ..aws_lc_rs::default_provider() });
    let (listener, device) = listen().await;
    let accept = async || listener.accept().await.unwrap().0;
    let handshake = async || {
        let mut stream = acceptor.accept(accept().await).await.unwrap();
        // Its request shows that the driver has finished the handshake too.
        stream.read_u8().await.unwrap();
        stream.get_ref().1.handshake_kind().unwrap()
    };
    let device_side = async {
        let [first, second] = [handshake().await, handshake().await];
        drop(accept().await);
        [first, second, handshake().await]
    };
    let keep_reading = async {
        loop {
            device.read().await.ok();
        }
    };
    let kinds = tokio::select! {
        kinds = device_side => kinds,
        never = keep_reading => never,
    };
    assert_eq!(kinds, [FullWithHelloRetryRequest, Full, FullWithHelloRetryRequest]);
}
