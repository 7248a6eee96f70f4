//! An HTTP server on 127.0.0.1 that stands in for an endpoint or a publisher.

use serde_json::{Value, json};
use std::{
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    sync::{Arc, Mutex},
    thread,
};

#[derive(Clone)]
pub struct Request {
    /// The request line and the headers.
    pub head: String,
    pub body: Value,
    /// How many equal requests came before this one.
    pub repeats: usize,
}

impl Request {
    pub fn last_message(&self) -> &str {
        self.body["messages"].as_array().and_then(|all| all.last()?["content"].as_str()).unwrap_or_default()
    }
}

pub enum Response {
    Status(u16, String),
    /// Says nothing until the client gives up.
    Hang,
    /// Closes the connection.
    Drop,
}

impl Response {
    pub fn choice(content: impl Into<Value>, finish_reason: &str) -> Self {
        let choice = json!({"message": {"content": content.into()}, "finish_reason": finish_reason});
        Self::Status(
            200,
            json!({"choices": [choice], "usage": {"prompt_tokens": 7, "completion_tokens": 3}}).to_string(),
        )
    }

    pub fn reply(text: &str) -> Self {
        Self::choice(text, "stop")
    }

    pub fn error(status: u16, error: Value) -> Self {
        Self::Status(status, json!({"error": error}).to_string())
    }

    /// One of the failures that pass, in turn.
    pub fn passing_fault(index: usize) -> Self {
        match index % Self::PASSING_FAULTS {
            0 => Self::error(429, json!({"message": "slow down", "code": "rate_limit_exceeded"})),
            1 => Self::Status(502, "<html>Bad Gateway</html>".into()),
            2 => Self::Status(200, "<html>One moment</html>".into()),
            3 => Self::choice(Value::Null, ""),
            4 => Self::error(200, json!({"message": "the provider is down", "code": 503})),
            5 => Self::Drop,
            _ => Self::Hang,
        }
    }

    pub const PASSING_FAULTS: usize = 7;
}

pub struct Server {
    pub url: String,
    seen: Arc<Mutex<Vec<Request>>>,
}

impl Server {
    pub fn start(respond: impl Fn(&Request) -> Response + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self { url: format!("http://{}", listener.local_addr().unwrap()), seen: Arc::default() };
        let (seen, respond) = (server.seen.clone(), Arc::new(respond));
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (seen, respond) = (seen.clone(), respond.clone());
                thread::spawn(move || serve(&stream, &seen, &*respond));
            }
        });
        server
    }

    pub fn requests(&self) -> Vec<Request> {
        self.seen.lock().unwrap().clone()
    }
}

fn serve(mut stream: &TcpStream, seen: &Mutex<Vec<Request>>, respond: &dyn Fn(&Request) -> Response) -> Option<()> {
    let (mut reader, mut head) = (BufReader::new(stream), String::new());
    while reader.read_line(&mut head).ok()? > 2 {}
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    reader.read_exact(&mut body).ok()?;
    let mut request = Request { head, body: serde_json::from_slice(&body).unwrap_or_default(), repeats: 0 };
    {
        let mut seen = seen.lock().unwrap();
        request.repeats = seen.iter().filter(|earlier| earlier.body == request.body).count();
        seen.push(request.clone());
    }
    match respond(&request) {
        Response::Status(status, text) => {
            let length = text.len();
            write!(stream, "HTTP/1.1 {status} -\r\nconnection: close\r\ncontent-length: {length}\r\n\r\n{text}").ok()
        }
        Response::Hang => reader.read_to_end(&mut body).ok().map(drop),
        Response::Drop => None,
    }
}
