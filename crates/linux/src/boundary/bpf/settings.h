// SPDX-License-Identifier: MIT OR GPL-2.0-only
// All that the filter shares with its daemon. Rust gets these types from the skeleton.
#pragma once

#include "../../bpf/frames.h"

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
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct policy);
} policies SEC(".maps");

struct prefix {
	__u32 bits;
	__be32 address[4];
};

// A reload adds before it removes.
struct {
	__uint(type, BPF_MAP_TYPE_LPM_TRIE);
	__uint(max_entries, 2 * MAX_BLOCKS);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, struct prefix);
	__type(value, __u8);
} other_blocks SEC(".maps");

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

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, VERDICT_COUNT);
	__type(key, __u32);
	__type(value, __u64);
} counters SEC(".maps");
