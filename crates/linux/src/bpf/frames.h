// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What the node and the boundary filter both need to tell a frame's kind.
#pragma once

#include <linux/bpf.h>
#include <stdbool.h>

#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#include "constants.h"

#define NEXT_PROGRAM (-1)
#define DROP 2
#define FAMILY_IPV6 10
#define ETHERTYPE_IPV6 0x86dd
#define NEXT_TCP 6
#define TAG_LEN 4
// Beside the outermost, which the kernel has taken off.
#define MAX_TAGS 4
// RFC 9486 has a second type, for data that does not change on the way.
#define IOAM_END_TO_END_OPTION 0x11

#define LOAD(skb, at, into) bpf_skb_load_bytes(skb, at, into, sizeof(*(into)))

// The start of an IPv6 option.
struct option {
	__u8 type;
	__u8 data_len;
	__be16 words[2];
};

static __always_inline bool is_tag(__be16 type)
{
	return type == bpf_htons(0x8100) || type == bpf_htons(0x88a8) || type == bpf_htons(0x9100);
}

static __always_inline bool is_falcon_option(const struct option *option)
{
	return (option->type == FALCON_OPTION || option->type == COPY_OPTION) &&
	       option->data_len >= 2;
}

static __always_inline bool is_ioam_of(const struct option *option, __u16 namespace)
{
	return (option->type == IOAM_OPTION || option->type == IOAM_END_TO_END_OPTION) &&
	       option->data_len >= 4 && bpf_ntohs(option->words[1]) == namespace;
}

static __always_inline bool is_bare_len(__be16 payload_len)
{
	return payload_len == bpf_htons(BARE_SHORT_LEN) || payload_len == bpf_htons(BARE_LONG_LEN);
}

// `at` is where the IPv6 payload starts.
static __always_inline bool is_bare_probe(struct __sk_buff *skb, __u32 at, __be16 payload_len)
{
	__be32 start;

	return is_bare_len(payload_len) && !LOAD(skb, at + BARE_HEADER_AT, &start) &&
	       start == bpf_htonl(BARE_SIGNATURE);
}
