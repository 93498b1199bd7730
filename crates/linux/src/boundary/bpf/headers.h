// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The walk through an IPv6 packet's extension headers and their options.
#pragma once

#include "settings.h"

#define NEXT_FRAGMENT 44
#define NEXT_AUTHENTICATION 51
#define NEXT_SHIM6 140
#define FRAGMENT_OFFSET_MASK 0xfff8
#define PAD1_OPTION 0
#define FALCON_MIN_DATA_LEN 28
// Headers and options together. Linux itself takes eight options in a header.
#define MAX_STEPS 64
#define UNDECIDED VERDICT_COUNT

struct walk {
	struct __sk_buff *skb;
	__u32 at;
	// While `at` is before this, it is at an option.
	__u32 options_end;
	__u32 next_header;
	enum verdict verdict;
};

// Types are shared with other experiments, and other domains may use Falcon too.
static __always_inline enum verdict judge_option(struct walk *walk)
{
	struct option option = {};

	if (LOAD(walk->skb, walk->at, &option.type))
		return VERDICT_TRUNCATED;
	if (option.type == PAD1_OPTION) {
		walk->at++;
		return UNDECIDED;
	}
	if (LOAD(walk->skb, walk->at + 1, &option.data_len))
		return VERDICT_TRUNCATED;
	// What the packet lacks stays zero.
	LOAD(walk->skb, walk->at + 2, &option.words[0]);
	LOAD(walk->skb, walk->at + 4, &option.words[1]);
	walk->at += 2 + option.data_len;
	if (walk->at > walk->options_end)
		return VERDICT_TRUNCATED;

	bool is_version = option.data_len >= FALCON_MIN_DATA_LEN &&
			  bpf_ntohs(option.words[1]) >> 8 == FALCON_VERSION;
	if (is_falcon_option(&option) &&
	    (bpf_ntohs(option.words[0]) == settings.ioam_namespace || is_version))
		return VERDICT_FALCON_OPTION;
	return is_ioam_of(&option, settings.ioam_namespace) ? VERDICT_IOAM : UNDECIDED;
}

static __always_inline enum verdict judge_header(struct walk *walk)
{
	__u32 kind = walk->next_header;
	__u32 start = walk->at;
	bool has_options = kind == NEXT_HOP_BY_HOP || kind == NEXT_DESTINATION_OPTIONS;
	struct {
		__u8 next_header;
		__u8 units;
		__be16 detail;
	} header;

	if (!has_options && kind != NEXT_ROUTING && kind != NEXT_FRAGMENT &&
	    kind != NEXT_AUTHENTICATION && kind != NEXT_SHIM6)
		return VERDICT_PASSED;
	// Nor may a first fragment leave any header to the next (RFC 7112).
	if (LOAD(walk->skb, start, &header))
		return VERDICT_TRUNCATED;
	if (kind == NEXT_ROUTING && bpf_ntohs(header.detail) >> 8 == ROUTING_TYPE_SRH)
		return VERDICT_SRH;
	// A later fragment is harmless without the first.
	if (kind == NEXT_FRAGMENT && bpf_ntohs(header.detail) & FRAGMENT_OFFSET_MASK)
		return VERDICT_PASSED;

	__u32 len = kind == NEXT_AUTHENTICATION ? (header.units + 2) * 4 : (header.units + 1) * 8;
	walk->next_header = header.next_header;
	walk->options_end = start + (kind == NEXT_FRAGMENT ? 8 : len);
	walk->at = has_options ? start + 2 : walk->options_end;
	return walk->options_end > walk->skb->len ? VERDICT_TRUNCATED : UNDECIDED;
}

static long step(__u32 index __attribute__((unused)), struct walk *walk)
{
	walk->verdict = walk->at < walk->options_end ? judge_option(walk) : judge_header(walk);
	return walk->verdict != UNDECIDED;
}

static __always_inline enum verdict judge_headers(struct __sk_buff *skb, __u32 at, __u8 next_header)
{
	struct walk walk = {skb, at, 0, next_header, UNDECIDED};

	if (next_header == NEXT_TCP || next_header == NEXT_UDP)
		return VERDICT_PASSED;
	bpf_loop(MAX_STEPS + 1, step, &walk, 0);
	return walk.verdict == UNDECIDED ? VERDICT_TOO_DEEP : walk.verdict;
}
