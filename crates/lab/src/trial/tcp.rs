//! A transfer by the kernel's TCP.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::time::Duration;

use falcon_linux::{Context, Stop, Worker};
use socket2::{Domain, Socket, Type};

use super::{Cargo, Transfer};
use crate::{Error, Lab};

/// Whether the kernel has this congestion control, or can load it.
pub fn is_available(control: &str) -> bool {
    open(Domain::IPV4, control).is_ok()
}

/// Connects, and sends for `length` under the kernel's congestion control of this name.
pub fn tcp(
    lab: &Lab,
    [from, to]: [&str; 2],
    control: &str,
    length: Duration,
) -> Result<Transfer, Error> {
    let (namespace, address) = lab.node(to)?;
    let address = address.to_canonical();
    let listener = namespace.run(|| TcpListener::bind((address, 0)))?.cannot("listen for TCP")?;
    let sender =
        lab.node(from)?.0.run(|| open(Domain::for_address((address, 0).into()), control))?;
    let sender = sender.cannot(format!("choose the congestion control `{control}`"))?;
    let connect = || {
        let address: SocketAddr = listener.local_addr()?;
        sender.connect_timeout(&address.into(), CONNECT_LIMIT)?;
        sender.set_write_timeout(Some(STOP_CHECK))?;
        let (receiver, _) = listener.accept()?;
        receiver.set_read_timeout(Some(STOP_CHECK)).map(|()| receiver)
    };
    let receiver = connect().cannot(format!("connect {from} to {to}"))?;

    let cargo = Cargo::new(length, FRAME_PAYLOAD - lab.topology.family.header_len() as u32);
    let spawn = |name, socket, work: fn(TcpStream, &Cargo, &Stop) -> io::Result<()>| {
        let cargo = cargo.clone();
        Worker::spawn(name, move |stop| {
            work(socket, &cargo, stop).unwrap_or_else(|error| cargo.fail(error))
        })
    };
    // The receiver goes first, and its reset discards what the sender has buffered.
    let workers = vec![spawn("receive", receiver, receive)?, spawn("send", sender.into(), send)?];
    Ok(Transfer::new(cargo, workers))
}

fn open(domain: Domain, control: &str) -> io::Result<Socket> {
    let socket = Socket::new(domain, Type::STREAM, None)?;
    socket.set_tcp_congestion(control.as_bytes()).map(|()| socket)
}

fn send(mut socket: TcpStream, cargo: &Cargo, stop: &Stop) -> io::Result<()> {
    while let Some(bytes) = cargo.next_bytes().filter(|_| !stop.is_given()) {
        cargo.sent(unless_waiting(socket.write(bytes))?.unwrap_or(0));
    }
    socket.shutdown(Shutdown::Write)
}

fn receive(mut socket: TcpStream, cargo: &Cargo, stop: &Stop) -> io::Result<()> {
    let mut buffer = vec![0; 1 << 16];
    while !stop.is_given() {
        match unless_waiting(socket.read(&mut buffer))? {
            Some(0) => {
                cargo.ended();
                break;
            }
            Some(len) => cargo.arrived(&buffer[..len]),
            None => {}
        }
    }
    Ok(())
}

fn unless_waiting(result: io::Result<usize>) -> io::Result<Option<usize>> {
    match result {
        Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
            Ok(None)
        }
        result => result.map(Some),
    }
}

/// After Ethernet, and TCP with timestamps, with the IP header.
const FRAME_PAYLOAD: u32 = 1468;
const CONNECT_LIMIT: Duration = Duration::from_secs(30);
const STOP_CHECK: Duration = Duration::from_millis(50);
