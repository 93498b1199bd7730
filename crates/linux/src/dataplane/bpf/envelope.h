// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Probes and replies over IPv4. `falcon_wire::ipv4` is the twin.
//
// A program opens the envelope, works on the IPv6 packet within as on any other, and closes it.
#pragma once

#include "packet.h"

#define TRAFFIC_CLASS_SHIFT 20
#define TRAFFIC_CLASS_MASK 0xffU

// The first two words of an IPv6 header.
struct ipv6_start {
	__be32 version_class_label;
	__be16 payload_len;
	__u8 next_header;
	__u8 hop_limit;
};

// If the packet is an envelope of the domain's, gives the one within its TTL and class, and turns
// to that.
__noinline int open_envelope(struct __sk_buff *skb, struct packet *packet)
{
	if (!packet || LOAD(skb, IPV6_AT, &packet->outer) || !is_envelope(&packet->outer) ||
	    bpf_skb_load_bytes(skb, IPV6_AT + ENVELOPE_LEN, &packet->ip, CLAIM_LEN) ||
	    !(starts_with_option(packet, FALCON_OPTION) || starts_with_option(packet, COPY_OPTION)))
		return 0;
	skb->cb[0] += ENVELOPE_LEN;
	FRAME_BITS |= FRAME_IPV4;
	__u32 word = bpf_ntohl(packet->ip.version_class_label);
	word &= ~(TRAFFIC_CLASS_MASK << TRAFFIC_CLASS_SHIFT);
	packet->ip.version_class_label =
	    bpf_htonl(word | (__u32)packet->outer.ip.tos << TRAFFIC_CLASS_SHIFT);
	packet->ip.hop_limit = packet->outer.ip.ttl;
	__builtin_memcpy(&packet->first_destination, packet->ip.destination, SEGMENT_LEN);
	STORE_BYTES(skb, IPV6_AT, &packet->ip, sizeof(struct ipv6_start));
	return 0;
}

// Addresses it to the next node if the SID has that node's address, and else to where it was going.
static __always_inline void aim(struct envelope *outer, const __be32 *sid)
{
	__be32 destination = outer->displaced ? outer->displaced : outer->ip.destination;
	__be32 node = is_in_block(sid) && !sid[2] ? sid[3] : 0;

	outer->ip.destination = node ? node : destination;
	outer->displaced = node ? destination : 0;
}

static __always_inline __be16 checksum_of(const struct ipv4 *ip)
{
	const __u16 *words = (const __u16 *)ip;
	__u32 sum = 0;

	for (__u32 word = 0; word < sizeof(*ip) / sizeof(*words); word++)
		sum += words[word];
	sum = (sum & 0xffff) + (sum >> 16);
	return ~(sum + (sum >> 16));
}

// Gives the envelope what has become of the packet within. A reply that has arrived may have a new
// destination.
__noinline int close_envelope(struct __sk_buff *skb, struct packet *packet, __u32 has_arrived)
{
	struct ipv6 inner;
	__u8 option_type = 0;
	__u32 differs = 0;

	if (!packet || LOAD(skb, IPV6_AT, &inner) || LOAD(skb, OPTION_TYPE_AT, &option_type))
		return 0;
	struct envelope *outer = &packet->outer;
	for (int word = 0; word < 4; word++)
		differs |= inner.destination[word] ^ packet->first_destination.words[word];
	if (has_arrived && differs)
		aim(outer, inner.destination);
	outer->ip.tos = bpf_ntohl(inner.version_class_label) >> TRAFFIC_CLASS_SHIFT;
	outer->ip.ttl = inner.hop_limit;
	outer->udp_checksum = 0;
	outer->ip.checksum = 0;
	// IPv4 has no option that has the next machine discard a copy, but a bad checksum does.
	outer->ip.checksum = checksum_of(&outer->ip) ^ (!has_arrived && option_type == COPY_OPTION);
	STORE(skb, IP_AT, outer);
	return 0;
}
