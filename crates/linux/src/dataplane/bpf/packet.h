// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The headers of probes and replies, checked in the same order as `falcon_wire::header` checks
// them.
#pragma once

#include "maps.h"

#define MAC_LEN 6
#define UNKNOWN_INTERFACE 0xffff
#define DSCP_SHIFT 22
#define DSCP_MASK (DSCP_COUNT - 1U)
#define FLOW_LABEL_MASK 0xfffffU
#define UDP_HEADER_LEN 8
#define SEGMENT_LEN 16
#define IPV4_LEN_MASK 0xf
#define PACKET_HOST 0
#define PACKET_OTHERHOST 3
#define PACKET_OUTGOING 4

struct ethernet {
	__u8 destination[MAC_LEN];
	__u8 source[MAC_LEN];
	__be16 type;
};

struct ipv6 {
	__be32 version_class_label;
	__be16 payload_len;
	__u8 next_header;
	__u8 hop_limit;
	__be32 source[4];
	__be32 destination[4];
};

// The Hop-by-Hop header up to the marks.
struct falcon_option {
	__u8 next_header;
	__u8 header_units;
	__u8 type;
	__u8 data_len;
	__be16 ioam_namespace;
	__u8 version;
	__u8 kind;
	__u8 monitored;
	__u8 return_class;
	__be16 fields;
	__be32 waited;
	__be32 sequence_and_nonce[3];
	__u8 form;
	__u8 capabilities;
	__u8 initial_hop_limit;
	__u8 marks;
};

struct trace {
	__u8 type;
	__u8 data_len;
	__u8 reserved;
	__u8 ioam_type;
	__be16 ioam_namespace;
	__be16 lengths;
	__be32 trace_type;
};

struct hop {
	__be32 hop_limit_and_node;
	__be16 ingress;
	__be16 egress;
};

struct srh {
	__u8 next_header;
	__u8 header_units;
	__u8 routing_type;
	__u8 segments_left;
	__u8 last_entry;
	__u8 flags;
	__be16 tag;
};

// What a hook's entry program leaves for the rest: where the IPv6 header starts, and FRAME_ bits.
#define IPV6_AT ((__u64)skb->cb[0])
#define FRAME_BITS (skb->cb[1])
#define FRAME_BARE 1
#define FRAME_GUARDED 2
// That header is in an envelope, which has been opened.
#define FRAME_IPV4 4
#define IP_AT (IPV6_AT - (FRAME_BITS & FRAME_IPV4 ? ENVELOPE_LEN : 0))

#define DESTINATION_AT (IPV6_AT + offsetof(struct ipv6, destination))
#define OPTION_AT (IPV6_AT + sizeof(struct ipv6))
#define MARKS_AT (OPTION_AT + sizeof(struct falcon_option))
#define OPTION_TYPE_AT (OPTION_AT + offsetof(struct falcon_option, type))
#define CAPABILITIES_AT (OPTION_AT + offsetof(struct falcon_option, capabilities))
// Through the namespace: enough to tell whether a packet is ours.
#define CLAIM_LEN (sizeof(struct ipv6) + offsetof(struct falcon_option, version))
#define MARK_AT(word) (MARKS_AT + sizeof(__be16) * ((word) / HOP_WORDS))

struct address {
	__be32 words[4];
};

// The addresses that a packet has on the wire, as the tables know them.
struct hosts {
	__u64 digest;
	__u64 arming;
};

// Copies of the headers. Helpers move all bytes, since a frame need not be linear or unshared.
struct packet {
	struct ipv6 ip;
	struct falcon_option option;
	struct trace trace;
	// Once `parse_srh` has run.
	struct srh srh;
	struct address last_segment;
	__u32 trace_at;
	__u32 header_end;
	__u32 end;
	// Of a probe: GRANT_ bits, and once `source_of` has run its hosts.
	__u32 grants;
	struct hosts hosts;
	// With FRAME_IPV4.
	struct envelope outer;
	struct address first_destination;
} __attribute__((aligned(8)));

// Off the stack, of which all functions of a call have 512 bytes together.
MAP(packets, PERCPU_ARRAY, 1, __u32, struct packet, 0);

static __always_inline struct packet *blank_packet(void)
{
	__u32 only = 0;
	struct packet *packet = bpf_map_lookup_elem(&packets, &only);

	if (packet)
		__builtin_memset(packet, 0, offsetof(struct packet, hosts));
	return packet;
}

// The NIC may have summed the whole packet, and the stack still relies on that sum.
#define STORE_BYTES(skb, at, from, len) \
	bpf_skb_store_bytes(skb, at, from, len, BPF_F_RECOMPUTE_CSUM)
#define STORE(skb, at, from) STORE_BYTES(skb, at, from, sizeof(*(from)))

static __always_inline __u32 class_in(__be32 version_class_label)
{
	return bpf_ntohl(version_class_label) >> DSCP_SHIFT & DSCP_MASK;
}

static __always_inline __u32 class_of(const struct packet *packet)
{
	return class_in(packet->ip.version_class_label);
}

static __always_inline bool set_class(struct __sk_buff *skb, struct packet *packet, __u32 class)
{
	packet->ip.version_class_label ^= bpf_htonl((class_of(packet) ^ class) << DSCP_SHIFT);
	return !STORE(skb, IPV6_AT, &packet->ip.version_class_label);
}

static __always_inline bool set_hop_limit(struct __sk_buff *skb, struct packet *packet,
					  __u8 hop_limit)
{
	packet->ip.hop_limit = hop_limit;
	return !STORE(skb, IPV6_AT + offsetof(struct ipv6, hop_limit), &packet->ip.hop_limit);
}

static __always_inline bool set_option_type(struct __sk_buff *skb, __u8 type)
{
	return !STORE(skb, OPTION_TYPE_AT, &type);
}

static __always_inline bool is_in_block(const __be32 *address)
{
	return bpf_ntohl(address[0]) == settings.block;
}

static __always_inline struct address mapped(__be32 address)
{
	return (struct address){{0, 0, bpf_htonl(0xffff), address}};
}

static __always_inline bool is_mapped(const struct address *address)
{
	return !(address->words[0] | address->words[1]) && address->words[2] == bpf_htonl(0xffff);
}

static __always_inline void map_header(const struct ipv4 *from, struct ipv6 *to)
{
	*to = (struct ipv6){
	    .version_class_label = bpf_htonl((__u32)from->tos << 20),
	    .next_header = from->protocol,
	    .source = {0, 0, bpf_htonl(0xffff), from->source},
	    .destination = {0, 0, bpf_htonl(0xffff), from->destination},
	};
}

// Loads the header of any IP packet, with mapped addresses for IPv4. Sets `ports_at` if it has
// TCP's or UDP's.
static __always_inline bool load_any_header(struct __sk_buff *skb, struct ipv6 *ip, __u32 *ports_at)
{
	__u32 at = IP_AT + sizeof(*ip);
	struct ipv4 ipv4;

	if (skb->protocol == bpf_htons(ETHERTYPE_IPV4) && !LOAD(skb, IP_AT, &ipv4)) {
		map_header(&ipv4, ip);
		at = IP_AT + sizeof(__be32) * (ipv4.version_and_len & IPV4_LEN_MASK);
		if (ipv4.fragment & bpf_htons(FRAGMENT_OFFSET))
			return true;
	} else if (skb->protocol != bpf_htons(ETHERTYPE_IPV6) || LOAD(skb, IP_AT, ip)) {
		return false;
	}
	if (ip->next_header == NEXT_UDP || ip->next_header == NEXT_TCP)
		*ports_at = at;
	return true;
}

// The source, or the destination, that a packet of Falcon's has on the wire. A node's address in an
// envelope does not count.
static __always_inline bool load_end(struct __sk_buff *skb, bool is_destination,
				     struct address *end)
{
	__be32 address = 0;

	if (!(FRAME_BITS & FRAME_IPV4))
		return !LOAD(skb, DESTINATION_AT - (is_destination ? 0 : sizeof(*end)), end);
	if (is_destination)
		LOAD(skb, IP_AT + offsetof(struct envelope, displaced), &address);
	__u32 at =
	    is_destination ? offsetof(struct ipv4, destination) : offsetof(struct ipv4, source);
	if (!address && LOAD(skb, IP_AT + at, &address))
		return false;
	*end = mapped(address);
	return true;
}

static __always_inline __u32 extension_len(__u8 units)
{
	return ((__u32)units + 1) * 8;
}

static __always_inline __u32 free_words(const struct packet *packet)
{
	return bpf_ntohs(packet->trace.lengths) & IOAM_REMAINING_MASK;
}

static __always_inline __u32 word_at(const struct packet *packet, __u32 word)
{
	return packet->trace_at + sizeof(struct trace) + sizeof(__be32) * word;
}

// Checks the trace at `trace_at`, which may reach up to `end`.
static __always_inline enum outcome parse_trace(struct __sk_buff *skb, struct packet *packet,
						__u32 end)
{
	const struct trace *trace = &packet->trace;
	bool is_probe = packet->option.kind == KIND_PROBE;

	if (word_at(packet, 0) > end || LOAD(skb, packet->trace_at, &packet->trace))
		return OUTCOME_BAD_TRACE;
	__u32 len = 2 + trace->data_len;
	if (trace->type != IOAM_OPTION || trace->ioam_type != 0 || len < sizeof(*trace) ||
	    len % 4 || packet->trace_at + len > end)
		return OUTCOME_BAD_TRACE;
	__u32 words = (len - sizeof(*trace)) / 4;
	if (trace->ioam_namespace != packet->option.ioam_namespace ||
	    bpf_ntohl(trace->trace_type) >> 8 != (is_probe ? PROBE_TRACE : RETURN_TRACE) ||
	    bpf_ntohs(trace->lengths) >> IOAM_NODE_LEN_SHIFT != HOP_WORDS ||
	    free_words(packet) > words)
		return OUTCOME_BAD_TRACE;
	if (is_probe &&
	    (words != HOP_WORDS * packet->option.marks || free_words(packet) % HOP_WORDS))
		return OUTCOME_BAD_TRACE;
	return WELL_FORMED;
}

// Whether the packet's first option is of this type, and has the domain's namespace.
static __always_inline bool starts_with_option(const struct packet *packet, __u8 type)
{
	return bpf_ntohl(packet->ip.version_class_label) >> 28 == 6 &&
	       packet->ip.next_header == NEXT_HOP_BY_HOP && packet->option.type == type &&
	       packet->option.data_len >= 2 &&
	       bpf_ntohs(packet->option.ioam_namespace) == settings.ioam_namespace;
}

// Gives WELL_FORMED, NOT_OURS or the fault. After a fault, `ip` is still valid.
static __always_inline enum outcome parse(struct __sk_buff *skb, struct packet *packet)
{
	const struct falcon_option *option = &packet->option;
	bool is_short = skb->len < MARKS_AT;

	if ((skb->protocol != bpf_htons(ETHERTYPE_IPV6) && !(FRAME_BITS & FRAME_IPV4)) ||
	    bpf_skb_load_bytes(skb, IPV6_AT, &packet->ip,
			       is_short ? CLAIM_LEN : sizeof(packet->ip) + sizeof(*option)) ||
	    !starts_with_option(packet, FALCON_OPTION))
		return NOT_OURS;

	packet->end = OPTION_AT + bpf_ntohs(packet->ip.payload_len);
	packet->header_end = OPTION_AT + extension_len(option->header_units);
	packet->trace_at = OPTION_AT + 4 + option->data_len;
	if (packet->end > skb->len || packet->header_end > packet->end ||
	    packet->header_end < MARKS_AT)
		return OUTCOME_TRUNCATED;
	if (option->version != FALCON_VERSION)
		return OUTCOME_UNKNOWN_VERSION;
	if (packet->trace_at < MARKS_AT + sizeof(__be16) * option->marks ||
	    packet->trace_at > packet->header_end || option->data_len % 4 ||
	    (option->kind != KIND_PROBE && option->kind != KIND_RETURN) ||
	    option->monitored >= DSCP_COUNT || option->return_class >= DSCP_COUNT ||
	    option->form > FORM_IN_UDP)
		return OUTCOME_BAD_OPTION;
	if (option->kind == KIND_PROBE || option->form == FORM_TRACE)
		return parse_trace(skb, packet, packet->header_end);
	if (option->form == FORM_AGGREGATE && packet->trace_at < MARKS_AT + AGGREGATE_LEN)
		return OUTCOME_BAD_OPTION;
	return WELL_FORMED;
}

#define SRH_HEAD_LEN (sizeof(struct srh) + sizeof(struct address))

static __always_inline enum outcome parse_srh(struct __sk_buff *skb, struct packet *packet)
{
	const struct srh *srh = &packet->srh;
	__u32 at = packet->header_end;

	if (packet->option.next_header != NEXT_ROUTING)
		return OUTCOME_BAD_SRH;
	if (at + sizeof(*srh) > packet->end ||
	    (bpf_skb_load_bytes(skb, at, &packet->srh, SRH_HEAD_LEN) &&
	     LOAD(skb, at, &packet->srh)) ||
	    at + extension_len(srh->header_units) > packet->end)
		return OUTCOME_TRUNCATED;
	__u32 segments = srh->last_entry + 1;
	if (srh->routing_type != ROUTING_TYPE_SRH || 2 * segments > srh->header_units ||
	    srh->segments_left > segments)
		return OUTCOME_BAD_SRH;
	return WELL_FORMED;
}

static __always_inline bool has_room(const struct packet *packet, __u32 words)
{
	return !(bpf_ntohs(packet->trace.lengths) & IOAM_OVERFLOW) && free_words(packet) >= words;
}

// Writes an entry of `words` into the trace, or sets its Overflow flag. Gives `success` if written.
static __always_inline enum outcome add_entry(struct __sk_buff *skb, struct packet *packet,
					      const void *entry, __u32 words, enum outcome success)
{
	__u16 lengths = bpf_ntohs(packet->trace.lengths);
	bool fits = has_room(packet, words);

	packet->trace.lengths = bpf_htons(fits ? lengths - words : lengths | IOAM_OVERFLOW);
	// The furthest store comes first: once it succeeds, the nearer ones cannot fail.
	if (fits && STORE_BYTES(skb, word_at(packet, free_words(packet)), entry, 4 * words))
		return OUTCOME_NO_MEMORY;
	if (STORE(skb, packet->trace_at + offsetof(struct trace, lengths), &packet->trace.lengths))
		return OUTCOME_NO_MEMORY;
	return fits ? success : OUTCOME_TRACE_FULL;
}

static __always_inline __be32 hop_limit_and_node(__u8 hop_limit)
{
	return bpf_htonl((__u32)hop_limit << 24 | settings.node);
}
