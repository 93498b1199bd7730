// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Gives chosen TCP flows another flow label as they leave, since no call sets that of a connected
// socket. No checksum covers the label.

#include <linux/bpf.h>

#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#include "../../bpf/frames.h"
#include "../../bpf/map.h"

#define MAX_RELABELLED 16384
#define ETHERNET_LEN 14
#define LABEL_MASK 0xfffffU
#define TCP_OFFSET_SHIFT 4

struct flow {
	__u8 source[16];
	__u8 destination[16];
	__be16 ports[2];
};

struct labels {
	// On the monotonic clock: when data last left, and the silence that a change waits for.
	__u64 last_sent;
	__u64 gap;
	// 0 leaves the socket's own label.
	__u32 present;
	__u32 next;
};

struct headers {
	__be32 version_class_label;
	__be16 payload_len;
	__u8 next_header;
	__u8 hop_limit;
	struct flow flow;
	__be32 sequence_and_acknowledgment[2];
	__u8 tcp_offset;
};

MAP(flows, HASH, MAX_RELABELLED, struct flow, struct labels, BPF_F_NO_PREALLOC);

// On a link without Ethernet framing, the packet starts with its IPv6 header.
static __always_inline __u32 ipv6_offset(struct __sk_buff *skb, const struct headers *headers)
{
	struct headers start = {};

	bpf_skb_load_bytes(skb, 0, &start, __builtin_offsetof(struct headers, flow));
	if (start.version_class_label == headers->version_class_label &&
	    start.payload_len == headers->payload_len && start.next_header == NEXT_TCP)
		return 0;
	return ETHERNET_LEN;
}

SEC("tcx/egress")
int falcon_relabel(struct __sk_buff *skb)
{
	struct headers headers;

	if (skb->protocol != bpf_htons(ETHERTYPE_IPV6) ||
	    bpf_skb_load_bytes_relative(skb, 0, &headers, sizeof(headers), BPF_HDR_START_NET) ||
	    headers.next_header != NEXT_TCP)
		return NEXT_PROGRAM;
	struct labels *labels = bpf_map_lookup_elem(&flows, &headers.flow);
	if (!labels)
		return NEXT_PROGRAM;

	// Bare acknowledgments may overtake each other, and would never leave a silence.
	if (bpf_ntohs(headers.payload_len) != 4 * (headers.tcp_offset >> TCP_OFFSET_SHIFT)) {
		__u64 now = bpf_ktime_get_ns();

		if (now - labels->last_sent >= labels->gap)
			labels->present = labels->next;
		labels->last_sent = now;
	}
	if (labels->present) {
		__be32 word = (headers.version_class_label & ~bpf_htonl(LABEL_MASK)) |
			      bpf_htonl(labels->present & LABEL_MASK);

		bpf_skb_store_bytes(skb, ipv6_offset(skb, &headers), &word, sizeof(word), 0);
	}
	return NEXT_PROGRAM;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
