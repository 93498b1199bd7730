use std::time::Duration;

use falcon_host::{
    Config, Event, Feedback, LossMode, Manager, StreamOptions, Thresholds, blocking,
};

use crate::daemon::{Host, MTU, options};

#[tokio::test]
async fn the_async_calls_work_embedded_and_through_the_daemon() {
    let host = Host::new();
    for manager in [Manager::embedded(host.settings.manager.clone()).unwrap(), host.connect()] {
        let mut stream = manager.open(&options()).await.unwrap();
        stream.thresh(Thresholds::default());
        assert_eq!((stream.mtu(), stream.query().await), (MTU, None));
        stream.request(4).unwrap();
        let grant = stream.grant().await;
        assert!(grant.bytes == 4 * MTU && grant.time_left() <= Duration::from_secs(10));
        stream.notify(grant.bytes);
        stream.update(&Feedback::received(MTU, Some(Duration::from_secs(8)))).unwrap();
        assert!(matches!(stream.event().await, Event::Rate(estimate) if estimate.rate == 10_000));

        assert!(
            stream.request(0).is_err()
                && stream
                    .update(&Feedback::new(u32::MAX, 1, LossMode::LOSS_FEEDBACK, None))
                    .is_err()
        );
        let before = stream.macroflow().await.unwrap();
        let own = stream.set_macroflow(None).await.unwrap();
        assert_eq!((own != before, stream.query().await), (true, None));
        assert_eq!(stream.set_macroflow(Some(before)).await.unwrap(), before);
    }
}

#[test]
fn an_embedded_manager_keeps_time_without_being_called() {
    let manager = Manager::embedded(Config::default()).unwrap();
    let [mut sitter, mut sibling] =
        [(); 2].map(|()| blocking::Stream::open(&manager, &options()).unwrap());
    sitter.request(10).unwrap();
    let held = sitter.grant();
    sibling.request(1).unwrap();
    sibling.grant();
    assert_eq!(
        (held.bytes, held.time_left()),
        (10 * MTU, Duration::ZERO),
        "the sibling's came when that expired"
    );
    assert_eq!(sibling.event(Duration::from_millis(1)), None);
}

#[test]
fn the_mtu_is_the_kernels_unless_it_is_static() {
    let manager = Manager::global().unwrap();
    let loopback: u32 =
        std::fs::read_to_string("/sys/class/net/lo/mtu").unwrap().trim().parse().unwrap();
    let discovered =
        blocking::Stream::open(&manager, &StreamOptions::to([127, 0, 0, 1].into())).unwrap();
    assert_eq!(discovered.mtu(), loopback.min(65_535) - 20);
    assert_eq!(blocking::Stream::open(&manager, &options()).unwrap().refresh_mtu(), MTU);
}

#[test]
fn a_cycle_reports_the_last_packet_and_asks_for_the_next() {
    let host = Host::new();
    for manager in [Manager::embedded(host.settings.manager.clone()).unwrap(), host.connect()] {
        let mut stream = blocking::Stream::open(&manager, &options()).unwrap();
        let rtt = Duration::from_millis(1);
        let mut sent = 0;
        // Three initial windows, so unreported packets would stop it.
        for _ in 0..30 {
            let feedback = (sent > 0).then(|| Feedback::received(sent, Some(rtt)));
            let grant = stream.cycle(sent, feedback.as_ref(), 1).unwrap();
            sent = grant.unwrap_or_else(|| stream.grant()).bytes;
            assert_eq!(sent, MTU);
        }
        assert_eq!(stream.query().unwrap().srtt, rtt);
        assert!(stream.cycle(sent, None, 0).is_err());
    }
}
