//! Downloads, from a server on loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::thread::JoinHandle;

use furnace::data::Download;

use crate::support::{Scratch, assert_fails, child, child_path, sample};

/// The checksum of `abc`, from the standard.
const ABC: &str = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";

/// Answers each request with the next status, stated length and body, and then closes the port.
fn serve(responses: Vec<(u16, usize, Vec<u8>)>) -> (String, JoinHandle<()>) {
    serve_at("127.0.0.1", responses)
}

/// The body of a redirect is where it leads.
fn serve_at(host: &str, responses: Vec<(u16, usize, Vec<u8>)>) -> (String, JoinHandle<()>) {
    let listener = TcpListener::bind((host, 0)).unwrap();
    let url = format!("http://{}/data/", listener.local_addr().unwrap());
    let server = std::thread::spawn(move || {
        for (status, len, body) in responses {
            let mut stream = listener.accept().unwrap().0;
            let request: Vec<_> =
                BufReader::new(&stream).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
            assert!(request[0].starts_with("GET ") && request[0].contains("/data/file"));
            let location =
                if status == 302 { format!("Location: {}\r\n", String::from_utf8_lossy(&body)) } else { String::new() };
            let head =
                format!("HTTP/1.1 {status} Status\r\n{location}Content-Length: {len}\r\nConnection: close\r\n\r\n");
            stream.write_all(&[head.as_bytes(), &body].concat()).unwrap();
        }
    });
    (url, server)
}

#[test]
fn only_whole_and_right_files_are_kept() {
    let responses = [(404, 0, ""), (200, 3, "ab"), (200, 3, "abd"), (200, 3, "abc"), (200, 3, "abc")];
    let (url, server) = serve(responses.map(|(status, len, body)| (status, len, body.into())).into());
    let (scratch, download) = (Scratch::new(), Download::new(&url).file("file", ABC));
    for cause in ["404", "broke off", "checksum"] {
        assert_fails(download.fetch(&scratch.0), &[&format!("{url}file"), cause]);
        assert!(scratch.names().is_empty());
    }
    download.fetch(&scratch.0).unwrap();
    // This uses the copy, or the server would have no answer left for mending it.
    download.fetch(&scratch.0).unwrap();
    scratch.write("file", "spoilt");
    download.fetch(&scratch.0).unwrap();
    server.join().unwrap();
    assert_eq!(std::fs::read(scratch.path("file")).unwrap(), b"abc");
}

#[test]
fn archives_are_unpacked() {
    let (scratch, archive) = (Scratch::new(), std::fs::read(sample("archive.tar.gz")).unwrap());
    let (url, server) = serve(vec![(200, archive.len(), archive)]);
    Download::new(&url)
        .file("file.tar.gz", "50de65809a8be26fb0bfa62b1dbd719656334bbdc68e302b6195c34a2950b026")
        .fetch(&scratch.0)
        .unwrap();
    server.join().unwrap();
    assert_eq!(std::fs::read(scratch.path("inner/abc.txt")).unwrap(), b"abc");
}

#[test]
#[ignore = "another test runs it as a process"]
fn fetch_from_the_given_address() {
    let Some(url) = child_path() else { return };
    Download::new(url.to_str().unwrap()).file("file", ABC).fetch(&Scratch::new().0).unwrap();
}

/// Linux has a whole network on loopback, and only 127.0.0.1 is always reached directly. Each server answers only once.
#[test]
#[cfg(target_os = "linux")]
fn no_proxy_is_followed_for_each_redirect() {
    for (variable, hosts) in [("NO_PROXY", "example.org, 127.0.0.2"), ("no_proxy", "127.0.0.2/31")] {
        let (last_url, last) = serve_at("127.0.0.2", vec![(200, 3, "abc".into())]);
        let (proxy_url, proxy) = serve(vec![(302, 0, format!("{last_url}file").into())]);
        // This one never answers, so a request that did not go through the proxy would fail.
        let behind_the_proxy = TcpListener::bind("127.0.0.4:0").unwrap();
        let next = format!("http://{}/data/file", behind_the_proxy.local_addr().unwrap());
        let (first_url, first) = serve_at("127.0.0.2", vec![(302, 0, next.into())]);
        let mut fetch = child("download::fetch_from_the_given_address", first_url.as_ref());
        fetch.env_remove("no_proxy").env(variable, hosts).env("ALL_PROXY", proxy_url.trim_end_matches("/data/"));
        assert!(fetch.status().unwrap().success());
        [first, proxy, last].into_iter().for_each(|server| server.join().unwrap());
    }
}
