// SPDX-License-Identifier: MIT OR GPL-2.0-only
// All that the filter shares with its daemon. Rust gets these types from the skeleton.
#pragma once

#include "../../bpf/frames.h"
#include "../../bpf/map.h"

#define MAX_BLOCKS 64

struct settings {
	__u32 block;
	__u32 ioam_namespace;
};

const volatile struct settings settings;

// What a reload may change.
struct policy {
	// A bit for each DSCP that has priority.
	__u64 return_classes;
	__u64 has_other_blocks;
	// Of the packets that the node itself makes arrive, or 0.
	__u64 own_mark;
};

MAP(policies, ARRAY, 1, __u32, struct policy, 0);

struct prefix {
	__u32 bits;
	__be32 address[4];
};

// A reload adds before it removes.
MAP(other_blocks, LPM_TRIE, 2 * MAX_BLOCKS, struct prefix, __u8, BPF_F_NO_PREALLOC);

enum verdict {
	VERDICT_PASSED,
	VERDICT_REMARKED,
	VERDICT_FALCON_OPTION,
	VERDICT_IOAM,
	VERDICT_SRH,
	VERDICT_SID,
	VERDICT_TRUNCATED,
	VERDICT_TOO_DEEP,
	VERDICT_COUNT,
};

// Makes the type known to the Rust side.
enum verdict verdict_type;

MAP(counters, PERCPU_ARRAY, VERDICT_COUNT, __u32, __u64, 0);
