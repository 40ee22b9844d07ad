//! How pods reach the S3 server, which listens on the node's loopback alone: by a name, as they would
//! a cloud's. The threads end with this program.

use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream, UdpSocket};
use std::{io, thread};

use super::node::ADDRESS;

/// Returns the URL of that port.
pub fn open(port: u16) -> io::Result<String> {
    let names = UdpSocket::bind((ADDRESS, 53))?;
    thread::spawn(move || -> io::Result<()> {
        let mut query = [0; 512];
        loop {
            let (length, asker) = names.recv_from(&mut query)?;
            names.send_to(&answer(&query[..length]), asker)?;
        }
    });
    let listener = TcpListener::bind((ADDRESS, port))?;
    thread::spawn(move || -> io::Result<()> {
        loop {
            let (pod, _) = listener.accept()?;
            let server = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
            relay(pod.try_clone()?, server.try_clone()?);
            relay(server, pod);
        }
    });
    Ok(format!("http://s3.test:{port}"))
}

fn relay(mut from: TcpStream, mut to: TcpStream) {
    thread::spawn(move || {
        let _ = io::copy(&mut from, &mut to);
        let _ = to.shutdown(Shutdown::Write);
    });
}

/// Every name has the node's address. A query of glibc's ends with the type and class that it asks for.
fn answer(query: &[u8]) -> Vec<u8> {
    const IPV4: [u8; 4] = [0, 1, 0, 1];
    const THE_QUERYS_NAME: [u8; 2] = [0xc0, 12];
    const A_MINUTE_AND_FOUR_BYTES: [u8; 6] = [0, 0, 0, 60, 0, 4];
    let mut answer = query.to_vec();
    // It is an answer, by a server that resolves any name.
    answer[2..4].copy_from_slice(&[0x81, 0x80]);
    if query.ends_with(&IPV4) {
        let address = ADDRESS.parse::<Ipv4Addr>().unwrap().octets();
        answer[7] = 1;
        answer.extend(
            [
                &THE_QUERYS_NAME[..],
                &IPV4,
                &A_MINUTE_AND_FOUR_BYTES,
                &address,
            ]
            .concat(),
        );
    }
    answer
}
