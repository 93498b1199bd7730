//! Sends until it is killed.

use std::net::ToSocketAddrs;

use falcon_host::udp::Sender;
use falcon_host::{Manager, StreamOptions};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let peer = "receiver:7000".to_socket_addrs()?.next().ok_or("no such host")?;
    let mut options = StreamOptions::to(peer.ip());
    options.controller = Some("falcon".to_owned());
    let mut sender = Sender::connect(&Manager::global()?, &options, peer.port()).await?;
    loop {
        for _ in 0..200 {
            sender.send(&[0; 1200]).await?;
        }
        println!("Rust {} {}", sender.stream().macroflow().await?, sender.stream().state().await?);
    }
}
