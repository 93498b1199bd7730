//! Sends congestion-controlled datagrams to itself. The guide shows this program.

use falcon_host::udp::{Receiver, Sender};
use falcon_host::{Manager, StreamOptions};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut receiver = Receiver::bind("127.0.0.1:0".parse()?)?;
    let address = receiver.local_addr()?;
    tokio::spawn(async move { while let Ok((_payload, _sender)) = receiver.recv().await {} });

    let mut options = StreamOptions::to(address.ip());
    options.controller = Some("falcon".to_owned());
    let mut sender = Sender::connect(&Manager::global()?, &options, address.port()).await?;
    for _ in 0..10_000 {
        sender.send(&[0; 1200]).await?; // Waits while the path is full.
    }
    sender.flush().await?;
    println!("{}", sender.stream().state().await?);
    println!("{:?}: {:#?}", sender.stream().macroflow().await?, sender.stats());
    Ok(())
}

#[test]
fn the_guide_shows_this_program_and_it_runs() {
    let guide = include_str!("../../../docs/congestion-manager.md");
    let shown = guide.split_once("```rust\n").unwrap().1.split_once("```").unwrap().0;
    assert!(include_str!("udp.rs").contains(shown) && shown.lines().count() <= 20);
    main().unwrap();
}
