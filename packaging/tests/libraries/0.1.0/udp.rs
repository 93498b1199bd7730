use falcon_host::udp::{Receiver, Sender};
use falcon_host::{Manager, StreamOptions};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut receiver = Receiver::bind("127.0.0.1:0".parse()?)?;
    let address = receiver.local_addr()?;
    tokio::spawn(async move { while let Ok((_payload, _sender)) = receiver.recv().await {} });

    let options = StreamOptions::to(address.ip());
    let mut sender = Sender::connect(&Manager::global()?, &options, address.port()).await?;
    for _ in 0..10_000 {
        sender.send(&[0; 1200]).await?; // Waits while the path is full.
    }
    sender.flush().await?;
    println!("{:#?}", sender.stats());
    Ok(())
}
