// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What the node and the boundary filter both need to tell a frame's kind.
#pragma once

#include <linux/bpf.h>
#include <stdbool.h>

#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#include "constants.h"

#define NEXT_PROGRAM (-1)
#define ACCEPT 0
#define DROP 2
#define FAMILY_IPV4 2
#define FAMILY_IPV6 10
#define ETHERTYPE_IPV4 0x0800
#define ETHERTYPE_IPV6 0x86dd
#define NEXT_TCP 6
#define MORE_FRAGMENTS 0x2000
#define FRAGMENT_OFFSET 0x1fff
#define TAG_LEN 4
// Beside the outermost, which the kernel has taken off.
#define MAX_TAGS 4
// RFC 9486 has a second type, for data that does not change on the way.
#define IOAM_END_TO_END_OPTION 0x11

#define LOAD(skb, at, into) bpf_skb_load_bytes(skb, at, into, sizeof(*(into)))

struct ipv4 {
	__u8 version_and_len;
	__u8 tos;
	__be16 total_len;
	__be16 id;
	__be16 fragment;
	__u8 ttl;
	__u8 protocol;
	__be16 checksum;
	__be32 source;
	__be32 destination;
};

// What a probe or reply has before it over IPv4.
struct envelope {
	struct ipv4 ip;
	__be32 ports;
	// Zero if it imitates a flow.
	__be16 udp_len;
	__be16 udp_checksum;
	__be32 magic;
	__u8 tcp_offset;
	__u8 tcp_flags;
	__be16 zero;
	__be32 displaced;
};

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

static __always_inline bool starts_like_envelope(const struct ipv4 *ip)
{
	return ip->version_and_len == IPV4_VERSION_AND_LEN &&
	       (ip->protocol == NEXT_UDP || ip->protocol == NEXT_TCP) &&
	       !(ip->fragment & bpf_htons(FRAGMENT_OFFSET));
}

static __always_inline bool has_magic(const struct envelope *envelope)
{
	return envelope->magic == bpf_htonl(ENVELOPE_MAGIC) && !envelope->tcp_offset &&
	       starts_like_envelope(&envelope->ip);
}

static __always_inline bool is_envelope(const struct envelope *envelope)
{
	return has_magic(envelope) && !(envelope->ip.fragment & bpf_htons(MORE_FRAGMENTS));
}

// Whether it is a first fragment that could be reassembled into an envelope. `at` is where it
// starts.
static __always_inline bool may_hide_envelope(struct __sk_buff *skb, __u32 at,
					      const struct ipv4 *ip)
{
	struct envelope envelope;

	return starts_like_envelope(ip) && ip->fragment & bpf_htons(MORE_FRAGMENTS) &&
	       (bpf_ntohs(ip->total_len) < ENVELOPE_LEN || LOAD(skb, at, &envelope) ||
		has_magic(&envelope));
}
