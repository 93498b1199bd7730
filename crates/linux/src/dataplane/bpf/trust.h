// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Keeps from untrusted hosts what they may not learn (F35).
#pragma once

#include "packet.h"

#define ICMP_FIRST_INFORMATIONAL 128
#define ICMP_HEADER_LEN 8
#define NEXT_ICMP_V4 1

// The least that any prefix allows.
__noinline int trust_in(const struct address *address)
{
	struct trusted_prefix key = {.bits = 8 * (sizeof(key) - sizeof(key.bits))};

	if (!address || !policy().has_untrusted)
		return TRUST_FULL;
	__builtin_memcpy(key.address, address, sizeof(key.address));
	key.trust = TRUST_ANONYMOUS;
	if (bpf_map_lookup_elem(&prefixes, &key))
		return TRUST_ANONYMOUS;
	key.trust = TRUST_AGGREGATE;
	return bpf_map_lookup_elem(&prefixes, &key) ? TRUST_AGGREGATE : TRUST_FULL;
}

__noinline int is_granted(const struct address *address, __u32 grant)
{
	struct trusted_prefix key = {.bits = 8 * (sizeof(key) - sizeof(key.bits))};

	if (!address)
		return false;
	__builtin_memcpy(key.address, address, sizeof(key.address));
	key.trust = grant | (is_mapped(address) ? GRANT_TO_IPV4 : 0);
	return bpf_map_lookup_elem(&prefixes, &key) != NULL;
}

// The notices that the less trusted of two ends calls for: the packet's source, and the address
// that stands at `at`. Of an envelope, its own count.
__noinline int notices_for(struct __sk_buff *skb, __u32 at)
{
	struct address ends[2];

	if (!policy().has_untrusted)
		return 0;
	if (!load_end(skb, false, &ends[0]) ||
	    (FRAME_BITS & FRAME_IPV4 ? !load_end(skb, true, &ends[1]) : LOAD(skb, at, &ends[1])))
		return NOTICE_RESTRICTED | NOTICE_ANONYMOUS;
	int trust = trust_in(&ends[0]) | trust_in(&ends[1]);
	return (trust ? NOTICE_RESTRICTED : 0) | (trust & TRUST_ANONYMOUS ? NOTICE_ANONYMOUS : 0);
}

// Whether a reply tells more than its source, or the address that stands at `at`, may learn.
static __always_inline bool tells_too_much(struct __sk_buff *skb, const struct packet *packet,
					   __u32 at)
{
	int notices = notices_for(skb, at);

	return (notices && packet->option.form != FORM_AGGREGATE) ||
	       notices & ~packet->option.capabilities & NOTICE_ANONYMOUS;
}

// Zeroes the segments from `first` to `last`. `falcon_wire::srh::erase_visited` is the twin.
__noinline int erase_segments(struct __sk_buff *skb, __u32 list_at, __u32 first, __u32 last)
{
	const struct address none = {};

	for (__u32 step = 0; step < MAX_SEGMENTS; step++) {
		__u32 index = first + step;

		if (index > last || STORE(skb, list_at + sizeof(none) * index, &none))
			break;
	}
	return 0;
}

static __noinline bool quotes_envelope_to_anonymous(struct __sk_buff *skb)
{
	struct {
		struct ipv4 ip;
		__u8 icmp[ICMP_HEADER_LEN];
		struct envelope quoted;
	} error;

	if (LOAD(skb, IP_AT, &error) || error.ip.protocol != NEXT_ICMP_V4 ||
	    !has_magic(&error.quoted))
		return false;
	struct address destination = mapped(error.ip.destination);
	return trust_in(&destination) == TRUST_ANONYMOUS;
}

// Whether an ICMP error would hand a probe, with its ids, back to an anonymous host.
static __noinline bool quotes_to_anonymous(struct __sk_buff *skb)
{
	struct {
		struct ipv6 ip;
		__u8 icmp[ICMP_HEADER_LEN];
		struct ipv6 quoted;
		struct falcon_option option;
	} error;

	return !LOAD(skb, IPV6_AT, &error) && error.ip.next_header == NEXT_ICMP &&
	       error.icmp[0] < ICMP_FIRST_INFORMATIONAL &&
	       error.quoted.next_header == NEXT_HOP_BY_HOP && error.option.type == FALCON_OPTION &&
	       trust_in((const struct address *)error.ip.destination) == TRUST_ANONYMOUS;
}
