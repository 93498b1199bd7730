//! Compiles the BPF programs, giving them the constants that the Rust crates define.

use std::error::Error;
use std::fmt::Write;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use falcon_proto::Reason;
use falcon_proto::transit::Outcome;
use falcon_wire::{
    Aggregate, Dscp, Fields, Keys, follow, header, ioam, ipv4, ipv6, path_record, seal, srh,
    udp_trace,
};
use libbpf_cargo::SkeletonBuilder;

const PROGRAMS: [(&str, &str); 4] = [
    ("src/boundary/bpf", "boundary"),
    ("src/dataplane/bpf", "node"),
    ("src/tcp/bpf", "tcp"),
    ("src/relabel/bpf", "relabel"),
];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-env-changed=CLANG");
    let clang = env::var("CLANG").unwrap_or_else(|_| "clang".to_owned());
    if Command::new(&clang).arg("--version").output().is_err() {
        println!(
            "cargo::error=the data plane is compiled with `{clang}`, which is missing; run `make setup`"
        );
        return Ok(());
    }
    let out = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out.join("constants.h"), constants()?)?;

    // Debian keeps asm/types.h where clang looks only when it compiles for the host.
    let host_headers = format!("-idirafter/usr/include/{}-linux-gnu", env::consts::ARCH);
    let generated = format!("-I{}", out.display());
    println!("cargo::rerun-if-changed=src/bpf");
    for (directory, name) in PROGRAMS {
        println!("cargo::rerun-if-changed={directory}");
        SkeletonBuilder::new()
            .source(format!("{directory}/{name}.bpf.c"))
            .clang(&clang)
            .clang_args(["-Wall", "-Wextra", "-Werror", "-mcpu=v3", &host_headers, &generated])
            .build_and_generate(out.join(format!("{name}.skel.rs")))?;
    }
    Ok(())
}

fn constants() -> Result<String, std::fmt::Error> {
    let field = |field: Fields| usize::from(field.0);
    let values = [
        ("DSCP_COUNT", Dscp::COUNT),
        ("NEXT_HOP_BY_HOP", ipv6::HOP_BY_HOP.into()),
        ("NEXT_ROUTING", ipv6::ROUTING.into()),
        ("NEXT_UDP", ipv6::UDP.into()),
        ("NEXT_DESTINATION_OPTIONS", follow::DESTINATION_OPTIONS.into()),
        ("FOLLOW_OPTIONS_LEN", follow::OPTIONS_LEN),
        ("BARE_HEADER_AT", follow::BARE_HEADER_AT),
        ("BARE_SHORT_LEN", follow::BARE_PAYLOAD_LENS[0]),
        ("BARE_LONG_LEN", follow::BARE_PAYLOAD_LENS[1]),
        ("BARE_SIGNATURE", follow::BARE_SIGNATURE as usize),
        ("FORM_TRACE", header::Form::Trace as usize),
        ("FORM_AGGREGATE", header::Form::Aggregate as usize),
        ("FORM_IN_UDP", header::Form::InUdp as usize),
        ("ALL_CAPABILITIES", header::Capabilities::ALL.0.into()),
        ("CAPABILITY_SEAL", header::Capabilities::SEAL.0.into()),
        ("ALL_NOTICES", header::Capabilities::NOTICES.0.into()),
        ("NOTICE_RESTRICTED", header::Capabilities::RESTRICTED.0.into()),
        ("NOTICE_ANONYMOUS", header::Capabilities::ANONYMOUS.0.into()),
        ("ANONYMOUS_NODE", header::ANONYMOUS_NODE.0.into()),
        ("EXTENSION_SEAL", header::extension::SEAL.into()),
        ("SEAL_OF_ENTRY", seal::OF_ENTRY.into()),
        ("SEAL_OF_AGGREGATE", seal::OF_AGGREGATE.into()),
        ("MAX_KEYS", Keys::MAX),
        ("MAX_SEGMENTS", srh::MAX_SEGMENTS),
        ("NEXT_ICMP", 58),
        ("AGGREGATE_LEN", Aggregate::LEN),
        ("AGGREGATE_CONGESTED", Aggregate::CONGESTED.into()),
        ("EXTENSION_RANGING", header::extension::RANGING.into()),
        ("EXTENSION_RECORDED_SIDS", header::extension::RECORDED_SIDS.into()),
        ("EXTENSION_VOUCHED", header::extension::VOUCHED.into()),
        ("EXTENSION_ARRIVALS", header::extension::ARRIVALS.into()),
        ("EXTENSION_DECLARATION", header::extension::DECLARATION.into()),
        ("EXTENSION_HANDLING", header::extension::HANDLING.into()),
        ("EXTENSION_ADDRESSES", header::extension::ADDRESSES.into()),
        ("EXTENSION_RELAY", header::extension::RELAY.into()),
        ("EXTENSION_QUERY", header::extension::QUERY.into()),
        ("HANDLING_ANSWER", header::Handling::ANSWER.0.into()),
        ("HANDLING_REFLECT", header::Handling::REFLECT.0.into()),
        ("CAPABILITY_DIRECT", header::Capabilities::DIRECT.0.into()),
        ("IPV4_VERSION_AND_LEN", ipv4::VERSION_AND_LEN.into()),
        ("ENVELOPE_LEN", ipv4::ENVELOPE_LEN),
        ("ENVELOPE_MAGIC", ipv4::MAGIC as usize),
        ("MAX_ENVELOPED_LEN", ipv4::MAX_LEN),
        ("MAX_EXTENSIONS", header::extension::MAX_EXTENSIONS),
        ("PATH_HOP_LEN", path_record::HOP_LEN),
        ("MAX_UDP_TRACES", udp_trace::MAX_TRACES),
        ("ROUTING_TYPE_SRH", srh::ROUTING_TYPE.into()),
        ("IOAM_OPTION", ioam::OPTION_TYPE.into()),
        ("IOAM_OVERFLOW", ioam::OVERFLOW.into()),
        ("IOAM_REMAINING_MASK", ioam::REMAINING_MASK.into()),
        ("IOAM_NODE_LEN_SHIFT", ioam::NODE_LEN_SHIFT.into()),
        ("FALCON_OPTION", header::OPTION_TYPE.into()),
        ("COPY_OPTION", header::COPY_OPTION_TYPE.into()),
        ("SWAPPED_TAG", falcon_wire::tunnel::SWAPPED_TAG.into()),
        ("FALCON_VERSION", header::VERSION.into()),
        ("KIND_PROBE", header::Kind::Probe as usize),
        ("KIND_RETURN", header::Kind::Return as usize),
        ("PROBE_TRACE", header::PROBE_TRACE.0 as usize),
        ("RETURN_TRACE", header::RETURN_TRACE.0 as usize),
        ("HOP_WORDS", header::HOP_WORDS),
        ("SCHEMA_BASE", Fields::SCHEMA_BASE as usize),
        ("FIELD_DEPTH", field(Fields::DEPTH)),
        ("FIELD_DELAY", field(Fields::DELAY)),
        ("FIELD_STATUS", field(Fields::STATUS)),
        ("FIELD_CAPACITY", field(Fields::CAPACITY)),
        ("FIELD_TIMESTAMP", field(Fields::TIMESTAMP)),
        ("FIELD_LINK_SENT", field(Fields::LINK_SENT)),
        ("FIELD_QUEUE_SENT", field(Fields::QUEUE_SENT)),
        ("FIELD_DROPS", field(Fields::DROPS)),
        ("FIELD_MARKS", field(Fields::MARKS)),
        ("FIELD_LINK_DEPTH", field(Fields::LINK_DEPTH)),
        ("FIELD_QUEUE_ID", field(Fields::QUEUE_ID)),
        ("FIELD_SHARE", field(Fields::SHARE)),
        ("FIELD_LOAD", field(Fields::LOAD)),
        ("OUTCOME_COUNT", Outcome::ALL.len()),
    ];
    let mut header = String::from("#pragma once\n");
    for (name, value) in values {
        writeln!(header, "#define {name} {value:#x}")?;
    }
    header.push_str("enum outcome {\n");
    for outcome in Outcome::ALL {
        writeln!(header, "\tOUTCOME_{} = {},", outcome.name().to_uppercase(), outcome.index())?;
    }
    header.push_str("\tWELL_FORMED = OUTCOME_COUNT,\n\tNOT_OURS,\n};\n");
    Ok(header)
}
