//! An HTTP server on loopback whose answers a test makes up, one request a connection.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;

pub struct Request {
    /// The first line and the headers, without the empty line.
    pub head: String,
    pub body: Vec<u8>,
}

impl Request {
    /// An answer has the same form.
    fn read(connection: &TcpStream, has_body: bool) -> Option<Self> {
        let mut reader = BufReader::new(connection);
        let (head, body) = Default::default();
        let mut request = Self { head, body };
        let mut line = String::new();
        while line != "\r\n" {
            request.head += &std::mem::take(&mut line);
            reader.read_line(&mut line).ok().filter(|&len| len > 0)?;
        }
        let len = request.header("content-length").parse().unwrap_or(0);
        request.body.resize(if has_body { len } else { 0 }, 0);
        reader.read_exact(&mut request.body).ok()?;
        Some(request)
    }

    pub fn is_put(&self) -> bool {
        self.head.starts_with("PUT ")
    }

    /// Decoded, without the query.
    pub fn path(&self) -> String {
        let target = self.head.split([' ', '?']).nth(1).unwrap();
        let mut pieces = target.split('%');
        let start = pieces.next().unwrap().to_owned();
        pieces.fold(start, |path, piece| {
            let byte = u8::from_str_radix(&piece[..2], 16).unwrap();
            format!("{path}{}{}", char::from(byte), &piece[2..])
        })
    }

    pub fn header(&self, name: &str) -> &str {
        let mut headers = self.head.lines().filter_map(|it| it.split_once(": "));
        (headers.find(|it| it.0.eq_ignore_ascii_case(name))).map_or("", |it| it.1)
    }

    /// Passes it on to a server of this test's, and returns the answer.
    pub fn forward(&self, port: u16) -> Vec<u8> {
        let mut server = TcpStream::connect(("127.0.0.1", port)).unwrap();
        write!(server, "{}connection: close\r\n\r\n", self.head).unwrap();
        server.write_all(&self.body).unwrap();
        // SeaweedFS may leave the connection open all the same.
        let answer = Self::read(&server, !self.head.starts_with("HEAD ")).unwrap();
        [answer.head.as_bytes(), b"\r\n", &answer.body].concat()
    }
}

pub fn answer(status: &str, body: &str) -> Vec<u8> {
    let headers = format!(
        "connection: close\r\netag: \"1\"\r\ncontent-length: {}",
        body.len()
    );
    let time = "last-modified: Thu, 01 Jan 2026 00:00:00 GMT";
    format!("HTTP/1.1 {status}\r\n{time}\r\n{headers}\r\n\r\n{body}").into()
}

/// Returns the port. An empty answer hangs up.
pub fn serve(mut respond: impl FnMut(&Request) -> Vec<u8> + Send + 'static) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        for mut connection in listener.incoming().flatten() {
            if let Some(request) = Request::read(&connection, true) {
                let _ = connection.write_all(&respond(&request));
            }
        }
    });
    port
}
