//! The manager's protocol, and the packets of congestion-controlled UDP.

use crate::Feed;

pub(crate) fn protocol() -> Feed {
    Box::new(|bytes| falcon_host::fuzzing::protocol(bytes) > 0)
}

/// As `docs/manager-protocol.md` has it, with one command in each frame.
pub(crate) fn protocol_seeds() -> Vec<Vec<u8>> {
    let open = |handle: u8, controller: &str| {
        [
            &[0, handle, 0, 192, 0, 2, 1, 0, 0xe8, 7, 1, 4, 1, controller.len() as u8],
            controller.as_bytes(),
        ]
        .concat()
    };
    let thresh =
        [&[5, 1][..], [0.9f32, 1.1, 0.5, 2.0].map(f32::to_le_bytes).as_flattened()].concat();
    let calls: [&[u8]; 18] = [
        &thresh,
        &[2, 0, 4],
        &[3, 0, 0xe8, 7],
        &[4, 0, 0xe8, 7, 0, 8, 0xa0, 0x9c, 1, 0],
        &[6, 1, 0xdc, 0xb],
        &[7, 1, 2, 3],
        &[8, 0],
        &[9, 0],
        &[10, 1, 0],
        &[11],
        &[12],
        &[13, 0, 1, 80, 81, 0, 1, 5, 1],
        &[14, 0],
        &[15],
        &[16],
        &[17, 0],
        &[18, 1, 0x80, 0x80, 0x80, 0x80, 4, 1],
        &[1, 0],
    ];
    let session = |controller| {
        let opens = [open(0, controller), open(1, controller)];
        let commands = opens.iter().map(Vec::as_slice).chain(calls);
        let frames =
            commands.flat_map(|command| [&(command.len() as u32).to_be_bytes(), command].concat());
        b"FALCONCM\x00\x03".iter().copied().chain(frames).collect()
    };
    ["aimd", "cubic", "falcon"].map(session).into()
}

pub(crate) fn feedback() -> Feed {
    Box::new(|bytes| falcon_host::fuzzing::feedback(bytes) > 0)
}

pub(crate) fn feedback_seeds() -> Vec<Vec<u8>> {
    let packet = |kind: u8, values: &[u64]| {
        let head = [8 + 8 * values.len() as u8, 0xc1, kind, 0, 0, 0, 0, 0, 1];
        head.into_iter()
            .chain(values.iter().flat_map(|value| value.to_be_bytes()))
            .collect::<Vec<_>>()
    };
    let data = [0, 2, 1, 9, 9].map(|number| packet(0, &[number])).concat();
    vec![
        [packet(1, &[0, 0, 2]), packet(1, &[1, 0, 2, 5, 8]), data, packet(1, &[1, 20, 30])]
            .concat(),
    ]
}
