// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Keeps the domain's own packets off the interfaces that are not named as inside it (F31).
#pragma once

#include "packet.h"

#define VLAN_ID_MASK 0xfff
// Linux itself takes eight.
#define MAX_OPTIONS 32

// Gives where the next option starts, or 0 if this one has the domain's namespace.
__noinline int skip_option(struct __sk_buff *skb, __u32 at)
{
	struct option option;

	if (LOAD(skb, at, &option) || !option.type)
		return (int)at + 1;
	if ((is_falcon_option(&option) && bpf_ntohs(option.words[0]) == settings.ioam_namespace) ||
	    is_ioam_of(&option, settings.ioam_namespace))
		return 0;
	return (int)at + 2 + option.data_len;
}

__noinline int belongs_to_domain(struct __sk_buff *skb)
{
	__be16 type = skb->protocol;
	__u32 at = IP_AT;
	struct envelope envelope;
	struct ipv6 ip;
	__u8 units;

	for (int tags = 0; tags < MAX_TAGS && is_tag(type); tags++, at += TAG_LEN)
		if (LOAD(skb, at + sizeof(type), &type))
			return false;
	if (type == bpf_htons(ETHERTYPE_IPV4)) {
		if (!LOAD(skb, at, &envelope.ip) && may_hide_envelope(skb, at, &envelope.ip))
			return true;
		if (LOAD(skb, at, &envelope) || !is_envelope(&envelope))
			return false;
		at += ENVELOPE_LEN;
	} else if (type != bpf_htons(ETHERTYPE_IPV6)) {
		return false;
	}
	if (LOAD(skb, at, &ip))
		return false;
	if (is_in_block(ip.destination))
		return true;
	at += sizeof(ip);
	if (ip.next_header != NEXT_HOP_BY_HOP && is_bare_probe(skb, at, ip.payload_len))
		return !skip_option(skb, at + BARE_HEADER_AT + 2);
	if (ip.next_header != NEXT_HOP_BY_HOP || LOAD(skb, at + 1, &units))
		return false;
	__u32 end = at + extension_len(units);
	at += 2;
	for (int option = 0; option < MAX_OPTIONS && at && at < end; option++)
		at = skip_option(skb, at);
	return !at;
}

// A frame of a VLAN or a macvlan is judged on that interface.
static __always_inline bool is_parents_own(struct __sk_buff *skb, const struct interface *parent,
					   bool is_leaving)
{
	__u64 own = 0;
	__u64 source = 0;

	if ((skb->vlan_present && skb->vlan_tci & VLAN_ID_MASK) ||
	    (is_leaving && is_tag(skb->protocol)))
		return false;
	if (!is_leaving)
		return skb->pkt_type != PACKET_OTHERHOST;
	__builtin_memcpy(&own, parent->own_mac, MAC_LEN);
	return bpf_skb_load_bytes(skb, MAC_LEN, &source, MAC_LEN) || source == own;
}

// `interface` may be NULL.
__noinline int must_stay_inside(struct __sk_buff *skb, const struct interface *interface,
				__u32 is_leaving)
{
	if ((interface && interface->role == ROLE_PARENT &&
	     !is_parents_own(skb, interface, is_leaving)) ||
	    !belongs_to_domain(skb))
		return false;
	count(OUTCOME_OUTSIDE);
	return true;
}
