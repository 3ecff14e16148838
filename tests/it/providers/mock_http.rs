//! An HTTP server on loopback, on which the tests build their mock model servers.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;

use serde_json::Value;

/// Starts a server and returns its address. `respond` gets each request's head in lower case and its
/// JSON body, on a thread of its own.
pub fn serve(
    respond: impl Fn(&str, &Value, &mut TcpStream) -> io::Result<()> + Send + Sync + 'static,
) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let respond = Arc::new(respond);
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let respond = respond.clone();
            std::thread::spawn(move || {
                let mut reader = BufReader::new(&stream);
                let lines = (&mut reader).lines().map_while(Result::ok);
                let head = Vec::from_iter(lines.take_while(|it| !it.is_empty()));
                let head = head.join("\n").to_lowercase();
                let length =
                    head.lines().find_map(|it| it.strip_prefix("content-length: ")?.parse().ok());
                let body = serde_json::from_reader(reader.take(length.unwrap_or(0)));
                respond(&head, &body.unwrap_or_default(), &mut stream)
            });
        }
    });
    url
}

pub fn send_json(stream: &mut TcpStream, status: u16, body: &Value) -> io::Result<()> {
    write!(stream, "HTTP/1.0 {status} Mock\r\n\r\n{body}")
}
