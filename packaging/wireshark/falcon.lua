-- Shows Falcon's fields in Wireshark and tshark, as version 1 of its wire format has them.
-- Wireshark has no hook for IPv6 options, so this runs after its own dissectors and adds a tree.

local falcon = Proto("falcon", "FALCON")
local flow_control = Proto("falcon_flow", "FALCON flow control")
falcon.prefs.namespace = Pref.uint("IOAM namespace", 0x7a1c, "The domain's namespace, in decimal")
falcon.prefs.block = Pref.string("SID block", "5f00::/32", "The prefix of 32 bits that holds the domain's SIDs")

local PROBE, RETURN, AGGREGATE, IN_UDP = 1, 2, 1, 2
local UDP, ROUTING, DESTINATION_OPTIONS = 17, 43, 60
local ANSWERS = { [0] = "No", "Yes", "Unavailable", "Unavailable" }
local READINGS = {
    "queue_bytes", "queue_delay_ns", "status", "capacity_kbps", "timestamp_ns", "link_sent_bytes",
    "queue_sent_bytes", "headroom_bytes", "buffered_bytes", "drops_per_second", "marks_per_second",
    "link_queue_bytes", "queue_id", "share_bps", "load",
}

local f = {}
for _, field in ipairs({
    { "uint16", "namespace", "Namespace", base.HEX },
    { "uint8", "version", "Version" },
    { "uint8", "kind", "Kind", base.DEC, { "P", "P'" } },
    { "uint8", "monitored_dscp", "Monitored DSCP" },
    { "uint8", "return_dscp", "Return DSCP" },
    { "uint16", "fields", "Fields", base.HEX },
    { "uint32", "waited_ns", "Waited (ns)" },
    { "uint32", "seq", "Sequence number" },
    { "bytes", "nonce", "Nonce" },
    { "uint8", "form", "Form", base.DEC, { [0] = "Trace", "Aggregate", "Traces in UDP" } },
    { "uint8", "capabilities", "Capabilities and notices", base.HEX },
    { "uint8", "initial_hop_limit", "Initial hop limit" },
    { "uint16", "ranging.router", "Ranging: router" },
    { "uint32", "ranging.timestamp_ns", "Ranging: timestamp (ns)" },
    { "uint16", "vouched", "Routers that vouch" },
    { "uint32", "arrivals.routers_ns", "Arrival at a router (ns)" },
    { "uint32", "arrivals.receiver_ns", "Arrival at the receiver (ns)" },
    { "uint16", "declaration.limited_at", "Nodes that limit the sender, by id modulo 16" },
    { "bool", "declaration.joins", "Joins" },
    { "uint32", "declaration.sent_bytes", "Sent since the last probe (bytes)" },
    { "uint64", "declaration.interval_ns", "Time since the last probe (ns)" },
    { "uint64", "declaration.control_delay_ns", "Control delay (ns)" },
    { "uint16", "handling", "Handling", base.HEX },
    { "uint16", "relay.node", "Relayed by node" },
    { "uint32", "relay.sent_ns", "Relayed at (ns)" },
    { "uint16", "query.node", "Query for node" },
    { "bool", "query.talkers", "Asks for talkers" },
    { "ipv4", "ipv4.displaced", "Displaced destination" },
    { "uint32", "message.arrived_ns", "Relays a reply that came at (ns)" },
    { "uint16", "message.node", "Describes node" },
    { "uint16", "message.ingress", "Ingress" },
    { "uint16", "message.egress", "Egress" },
    { "string", "message.address", "Address" },
    { "string", "message.name", "Name" },
    { "string", "message.ingress_name", "Ingress name" },
    { "string", "message.egress_name", "Egress name" },
    { "uint16", "talker.permille", "Talker (per mille)" },
    { "string", "talker.source", "Source" },
    { "string", "talker.destination", "Destination" },
    { "uint16", "talker.source_port", "Source port" },
    { "uint16", "talker.destination_port", "Destination port" },
    { "uint8", "talker.protocol", "Protocol" },
    { "ipv6", "supplied_segment", "Supplied segment" },
    { "uint16", "own_port", "Port of the source, then of the responder" },
    { "uint8", "extension", "Unknown extension" },
    { "uint16", "seal.key", "Seal: key" },
    { "bytes", "seal.receiver_tag", "Receiver's tag" },
    { "bytes", "seal.nodes_tag", "Nodes' tag" },
    { "uint32", "seal.trail", "Trail" },
    { "uint64", "aggregate.delay_ns", "Sum of the delays (ns)" },
    { "uint64", "aggregate.max_delay_ns", "Longest delay (ns)" },
    { "uint16", "aggregate.max_delay_node", "At node" },
    { "uint32", "aggregate.max_queue_bytes", "Deepest queue (bytes)" },
    { "uint16", "aggregate.max_queue_node", "At node" },
    { "uint32", "aggregate.min_headroom_bytes", "Least headroom (bytes)" },
    { "uint16", "aggregate.min_headroom_node", "At node" },
    { "uint16", "aggregate.congested", "Any queue congested", base.DEC, ANSWERS, 1 },
    { "uint16", "aggregate.throttled", "Any node throttling or throttled", base.DEC, ANSWERS, 2 },
    { "uint24", "entry.node", "Node" },
    { "uint8", "entry.hop_limit", "Hop limit" },
    { "uint16", "entry.ingress", "Ingress" },
    { "uint16", "entry.egress", "Egress" },
    { "uint16", "entry.adjacency", "Adjacency" },
    { "ipv4", "entry.address", "Address" },
    { "ipv6", "entry.sid", "Recorded SID" },
    { "uint32", "reading.queue_bytes", "Queue (bytes)" },
    { "uint64", "reading.queue_delay_ns", "Queue delay (ns)" },
    { "double", "reading.utilization", "Utilization" },
    { "double", "reading.throttled_share", "Share of time lost to throttling" },
    { "uint8", "reading.throttling", "Throttling upstream", base.DEC, ANSWERS },
    { "uint8", "reading.throttled", "Throttled", base.DEC, ANSWERS },
    { "uint8", "reading.congested", "Congested", base.DEC, ANSWERS },
    { "uint32", "reading.capacity_kbps", "Capacity (kb/s)" },
    { "uint32", "reading.timestamp_ns", "Timestamp (ns)" },
    { "uint32", "reading.link_sent_bytes", "Sent by the link (bytes)" },
    { "uint32", "reading.queue_sent_bytes", "Sent by the queue (bytes)" },
    { "uint32", "reading.headroom_bytes", "Headroom (bytes)" },
    { "uint32", "reading.buffered_bytes", "Buffered (bytes)" },
    { "uint32", "reading.drops_per_second", "Drops (packets a second)" },
    { "uint32", "reading.marks_per_second", "ECN marks (packets a second)" },
    { "uint32", "reading.link_queue_bytes", "Queued on the whole link (bytes)" },
    { "bool", "reading.queues_by_flow", "Queues by flow" },
    { "uint32", "reading.queue_id", "Queue id" },
    { "uint64", "reading.share_bps", "Share (b/s)" },
    { "uint16", "reading.senders", "Senders" },
    { "uint16", "reading.undeclared_permille", "Undeclared load (per mille)" },
    { "uint16", "sid.node", "SID of node" },
    { "uint16", "sid.adjacency", "Adjacency" },
    { "uint8", "path.routers", "Path of P: routers" },
    { "uint8", "path.nodes", "FALCON nodes" },
    { "uint8", "path.cut", "Cut", base.DEC, ANSWERS, 0x80 },
    { "uint8", "path.unrecorded", "Unrecorded", base.DEC, ANSWERS, 0x20 },
    { "uint8", "path.vouched", "Routers that vouched", base.DEC, nil, 0x1f },
    { "uint32", "path.timestamp_ns", "Answered at (ns)" },
    { "uint32", "path.digest", "Digest" },
    { "uint8", "path.hop.router", "Router" },
    { "uint16", "path.hop.node", "Node" },
    { "uint16", "path.hop.ingress", "Ingress" },
    { "uint16", "path.hop.egress", "Egress" },
}) do
    f[field[2]] = ProtoField[field[1]]("falcon." .. field[2], field[3], field[4], field[5], field[6])
end

-- Gives a function that adds each set bit of a field by name.
local function flags(prefix, width, names)
    for place, name in ipairs(names) do
        local key = prefix .. "." .. name
        f[key] = ProtoField.bool("falcon." .. key, name, width, nil, math.floor(2 ^ (place - 1)))
    end
    return function(tree, range)
        local item = tree:add(f[prefix], range)
        for _, name in ipairs(names) do item:add(f[prefix .. "." .. name], range) end
    end
end
local add_fields = flags("fields", 16, {
    "depth", "delay", "status", "capacity", "timestamp", "link_sent", "queue_sent", "headroom", "buffered",
    "drops", "marks", "link_depth", "queue_id", "share", "load",
})
local add_capabilities = flags("capabilities", 8,
    { "aggregate", "udp", "compressed_sids", "seal", "direct", "restricted", "anonymous", "limited" })
local add_handling = flags("handling", 16, { "answer", "translated", "reflect", "message" })
falcon.fields = f

local malformed = ProtoExpert.new("falcon.malformed", "Malformed", expert.group.MALFORMED, expert.severity.ERROR)
local snapped = ProtoExpert.new("falcon.snapped", "Cut short by the capture", expert.group.UNDECODED,
    expert.severity.NOTE)
falcon.experts = { malformed, snapped }

-- A part of a range. Past its end, the dissection of this packet stops.
local function part(range, at, len)
    len = len or range:len() - at
    if len < 0 or at + len > range:len() then error({ is_short = true, why = "It ends too soon" }) end
    return range:range(len > 0 and at or 0, len)
end

local function check(condition, why)
    if not condition then error({ why = why }) end
end

local function has_bit(value, place) return math.floor(value / 2 ^ place) % 2 == 1 end

-- Adds fields that lie one after another, each as its name and length.
local function add_all(tree, range, layout)
    local at = 0
    for place = 1, #layout, 2 do
        if layout[place] then tree:add(f[layout[place]], part(range, at, layout[place + 1])) end
        at = at + layout[place + 1]
    end
end

-- A value of all ones is unavailable, and is left out so that no filter or graph takes it for a number.
local function add_known(tree, name, range)
    local value = range:uint()
    if value == 2 ^ (8 * range:len()) - 1 then return nil end
    local unit = name:find("share_bps") and 2048 or (name:find("delay_ns") or name:find("interval_ns")) and 1000
    if not unit then return tree:add(f[name], range), value end
    value = has_bit(value, 31) and (value - 0x80000000) * unit or value
    return tree:add(f[name], range, UInt64.new(value % 0x100000000, math.floor(value / 0x100000000))), value
end

local function status(tree, word)
    local utilization, permille = word:bitfield(0, 16), word:bitfield(16, 10)
    if utilization <= 10000 then tree:add(f["reading.utilization"], word, utilization / 10000) end
    if permille <= 1000 then tree:add(f["reading.throttled_share"], word, permille / 1000) end
    for place, name in ipairs({ "throttling", "throttled", "congested" }) do
        local answer = word:bitfield(24 + 2 * place, 2)
        if answer <= 1 then tree:add(f["reading." .. name], word, answer) end
    end
end

local function reading(tree, snapshot)
    local fields, words = part(snapshot, 2, 2):uint(), {}
    for place = 0, 15 do
        if has_bit(fields, place) then words[#words + 1] = READINGS[place + 1] or false end
    end
    if part(snapshot, 1, 1):uint() ~= 0xfa or snapshot:len() ~= 4 + 4 * #words then return end
    for place, name in ipairs(words) do
        local word = part(snapshot, 4 * place, 4)
        if name == "status" then
            status(tree, word)
        elseif name == "link_queue_bytes" and word:uint() ~= 0xffffffff then
            tree:add(f["reading.link_queue_bytes"], word, word:bitfield(1, 31))
            tree:add(f["reading.queues_by_flow"], word, word:bitfield(0, 1))
        elseif name == "load" then
            if word:uint() ~= 0xffffffff then
                add_all(tree, word, { "reading.senders", 2, "reading.undeclared_permille", 2 })
            end
        elseif name then
            local _, value = add_known(tree, "reading." .. name, word)
            if value and name == "queue_bytes" then tree:append_text((", %.0f bytes queued"):format(value)) end
            if value and name == "queue_delay_ns" then tree:append_text((", %g ms"):format(value / 1e6)) end
        end
    end
end

-- Adds the entries of the trace at the start of `rest` in travel order, and gives its length.
local function trace(tree, rest, packet)
    local option = part(rest, 0, 2 + part(rest, 1, 1):uint())
    check(part(option, 0, 1):uint() == 0x31 and part(option, 8, 3):uint() == 0xc00000 + 2 * (packet.kind - 1),
        "The trace is not of this kind of packet")
    local starts, at = {}, 12 + 4 * part(option, 7, 1):bitfield(1, 7)
    check(at <= option:len(), "RemainingLen exceeds the trace")
    while at < option:len() do
        table.insert(starts, 1, at)
        at = at + (packet.kind == PROBE and 8 or 12 + 4 * part(option, at + 8, 1):uint())
    end
    for place, start in ipairs(starts) do
        local entry, slot = part(option, start, (starts[place - 1] or at) - start), math.floor((start - 12) / 8)
        local item = tree:add(f["entry.node"], part(entry, 1, 3))
        item:add(f["entry.hop_limit"], part(entry, 0, 1))
        add_known(item, "entry.ingress", part(entry, 4, 2))
        add_known(item, "entry.egress", part(entry, 6, 2))
        if packet.kind == RETURN then reading(item, part(entry, 8)) end
        local mark = packet.kind == PROBE and part(packet.marks, 2 * slot, 2)
        if mark and mark:uint() ~= 0 then item:add(f["entry.adjacency"], mark) end
        local address = mark and packet.addresses and packet.addresses:len() > 4 * slot
            and part(packet.addresses, 4 * slot, 4)
        if address and address:uint() ~= 0 then item:add(f["entry.address"], address) end
        local sid = mark and packet.sids and packet.sids:len() > 8 * slot + 4 and part(packet.sids, 8 * slot, 8)
        if sid and sid:uint64() ~= UInt64(0) then
            item:add(f["entry.sid"], sid, Address.ipv6(sid:bytes():tohex():gsub("....", "%0:") .. ":"))
        end
    end
    return option:len()
end

local function aggregate(tree, sums)
    local item = tree:add(sums, "Aggregate")
    add_known(item, "aggregate.delay_ns", part(sums, 0, 4))
    for place, name in ipairs({ "max_delay_ns", "max_queue_bytes", "min_headroom_bytes" }) do
        local node = part(sums, 14 + 2 * place, 2)
        local extreme = node:uint() ~= 0 and add_known(item, "aggregate." .. name, part(sums, 4 * place, 4))
        if extreme then extreme:add(f["aggregate." .. name:gsub("_%a+$", "_node")], node) end
    end
    item:add(f["aggregate.congested"], part(sums, 22, 2))
    item:add(f["aggregate.throttled"], part(sums, 22, 2))
end

local function arrivals(tree, body)
    for router = 1, math.min(body:len() / 4 - 1, 30) do
        local item = add_known(tree, "arrivals.routers_ns", part(body, 4 * router, 4))
        if item then item:append_text((", router %d"):format(router)) end
    end
    add_known(tree, "arrivals.receiver_ns", part(body, 0, 4))
end

local function declaration(tree, value, body)
    tree:add(f["declaration.limited_at"], value)
    tree:add(f["declaration.joins"], part(body, 0, 4), body:bitfield(0, 1))
    tree:add(f["declaration.sent_bytes"], part(body, 0, 4), body:bitfield(1, 31))
    add_known(tree, "declaration.interval_ns", part(body, 4, 4))
    add_known(tree, "declaration.control_delay_ns", part(body, 8, 4))
end

-- As in a node, the first eight count, and of those the first of each type.
local function extensions(tree, option, at, packet)
    local is_seen = {}
    for _ = 1, 8 do
        if at + 4 > option:len() or at + 4 + 4 * part(option, at + 1, 1):uint() > option:len() then return end
        local kind, value = part(option, at, 1):uint(), part(option, at + 2, 2)
        local body = part(option, at + 4, 4 * part(option, at + 1, 1):uint())
        if is_seen[kind] or kind < 1 or kind > 11 then
            tree:add(f.extension, part(option, at, 1))
        elseif kind == 1 and body:len() > 0 then
            add_known(tree:add(f["ranging.router"], value), "ranging.timestamp_ns", part(body, 0, 4))
        elseif kind == 2 then
            packet.sids = body
        elseif kind == 3 then
            for start = 0, body:len() - 16, 16 do tree:add(f.supplied_segment, part(body, start, 16)) end
        elseif kind == 4 then
            tree:add(f.vouched, value)
        elseif kind == 5 and packet.kind == RETURN and body:len() == 20 then
            add_all(tree:add(f["seal.key"], value), body,
                { "seal.receiver_tag", 8, "seal.nodes_tag", 8, "seal.trail", 4 })
        elseif kind == 6 and body:len() > 0 then
            arrivals(tree, body)
        elseif kind == 7 and body:len() >= 12 then
            declaration(tree, value, body)
        elseif kind == 8 then
            add_handling(tree, value)
            packet.is_message = has_bit(value:uint(), 3)
        elseif kind == 9 then
            packet.addresses = body
        elseif kind == 10 and body:len() > 0 then
            tree:add(f["relay.node"], value):add(f["relay.sent_ns"], part(body, 0, 4))
        elseif kind == 11 and body:len() > 0 then
            tree:add(f["query.node"], value):add(f["query.talkers"], part(body, 3, 1), body:bitfield(31, 1))
        end
        is_seen[kind], at = true, at + 4 + body:len()
    end
end

local function sids(tree, address)
    local high, low = falcon.prefs.block:match("^%s*(%x+):(%x*)")
    local block = high and tonumber(high, 16) * 0x10000 + (tonumber(low, 16) or 0)
    if part(address, 0, 4):uint() ~= block then return end
    for at = 4, 12, 4 do
        if at > 4 and part(address, at):uint64() == UInt64(0) then return end
        tree:add(f["sid.node"], part(address, at, 2)):add(f["sid.adjacency"], part(address, at + 2, 2))
    end
end

local function path_record(tree, payload, packet)
    local item, bits = tree:add(f["path.routers"], part(payload, 0, 1)), part(payload, 2, 1)
    item:add(f["path.nodes"], part(payload, 1, 1))
    for _, name in ipairs({ "cut", "unrecorded", "vouched" }) do item:add(f["path." .. name], bits) end
    add_known(item, "path.timestamp_ns", part(payload, 4, 4))
    if has_bit(bits:uint(), 6) then return item:add(f["path.digest"], part(payload, 8, 4)) end
    local at = 8
    for _ = 1, part(payload, 1, 1):uint() do
        add_all(item:add(f["path.hop.router"], part(payload, at, 1)), part(payload, at + 2),
            { "path.hop.node", 2, "path.hop.ingress", 2, "path.hop.egress", 2 })
        at = at + 8
    end
    for _ = 1, math.min(part(payload, 3, 1):uint(), 5) do at = at + trace(tree, part(payload, at), packet) end
end

local function add_address(tree, name, range)
    local is_mapped = part(range, 0, 12):bytes():tohex(true) == ("0"):rep(20) .. "ffff"
    local text = tostring(is_mapped and part(range, 12, 4):ipv4() or range:ipv6())
    if text ~= "::" then tree:add(f[name], range, text) end
end

local function description(tree, payload)
    local item, at = tree:add(f["message.node"], part(payload, 2, 2)), 24
    add_all(item, part(payload, 4), { "message.ingress", 2, "message.egress", 2 })
    add_address(item, "message.address", part(payload, 8, 16))
    for _, name in ipairs({ "name", "ingress_name", "egress_name" }) do
        local text = part(payload, at + 1, part(payload, at, 1):uint())
        item:add(f["message." .. name], text, text:string(ENC_UTF_8))
        at = at + 1 + text:len()
    end
    local count = part(payload, at, 1):uint()
    for place = 0, count == 0xff and -1 or math.min(count, 5) - 1 do
        local talker = part(payload, at + 1 + 40 * place, 40)
        local entry = item:add(f["talker.permille"], part(talker, 38, 2))
        add_address(entry, "talker.source", part(talker, 0, 16))
        add_address(entry, "talker.destination", part(talker, 16, 16))
        add_all(entry, part(talker, 32),
            { "talker.source_port", 2, "talker.destination_port", 2, "talker.protocol", 1 })
    end
end

-- Gives the reply in it, if it has one.
local function message(tree, payload)
    local message_kind = part(payload, 0, 1):uint()
    check(message_kind == 1 or message_kind == 2, "The message is of an unknown kind")
    if message_kind == 2 then return description(tree, payload) end
    return tree:add(f["message.arrived_ns"], part(payload, 4, 4)), part(payload, 8 + 40)
end

-- `rest` runs from the Hop-by-Hop header to the end of what was captured.
local function dissect(tree, rest, info)
    add_all(tree, part(rest, 4), { "namespace", 2, "version", 1 })
    check(part(rest, 6, 1):uint() == 1, "Only version 1 is known")
    add_all(tree, part(rest, 7), { "kind", 1, "monitored_dscp", 1, "return_dscp", 1 })
    add_fields(tree, part(rest, 10, 2))
    add_all(tree, part(rest, 12), { "waited_ns", 4, "seq", 4, "nonce", 8, "form", 1, false, 1, "initial_hop_limit", 1 })
    add_capabilities(tree, part(rest, 29, 1))
    local packet, form = { kind = part(rest, 7, 1):uint() }, part(rest, 28, 1):uint()
    check((packet.kind == PROBE or packet.kind == RETURN) and form <= IN_UDP, "The kind or the form is unknown")
    local name = ("%s seq %d"):format(packet.kind == PROBE and "P" or "P'", part(rest, 16, 4):uint())
    tree:append_text(", " .. name)
    info.cols.protocol:set("FALCON")
    info.cols.info:set(name .. ", DSCP " .. part(rest, 8, 1):uint())

    local header = part(rest, 0, 8 + 8 * part(rest, 1, 1):uint())
    check(4 + part(header, 3, 1):uint() <= header:len(), "The option runs past its header")
    local option = part(header, 0, 4 + part(header, 3, 1):uint())
    packet.marks = part(option, 32, 2 * part(option, 31, 1):uint())
    local is_aggregate = packet.kind == RETURN and form == AGGREGATE
    if is_aggregate then aggregate(tree, part(option, 32, 24)) end
    extensions(tree, option, is_aggregate and 56 or 32 + 4 * math.ceil(packet.marks:len() / 4), packet)
    if packet.kind == PROBE or form == 0 then trace(tree, part(header, option:len()), packet) end

    local next_header, at = part(header, 0, 1):uint(), header:len()
    if next_header == ROUTING then
        local srh = part(rest, at, 8 + 8 * part(rest, at + 1, 1):uint())
        if packet.kind == RETURN and part(srh, 6, 2):uint() == 1 then
            tree:add(part(srh, 6, 2), "Swapped: Segment List[0] is the next SID, and the destination is the source")
        end
        for place = part(srh, 4, 1):uint(), 0, -1 do sids(tree, part(srh, 8 + 16 * place, 16)) end
        next_header, at = part(srh, 0, 1):uint(), at + srh:len()
    end
    if next_header == DESTINATION_OPTIONS and part(rest, at + 2, 2):uint() == 0x5e04 then
        add_all(tree, part(rest, at + 4), { "own_port", 2, "own_port", 2 })
    elseif next_header == UDP and packet.is_message then
        return message(tree, part(rest, at + 8))
    elseif next_header == UDP and packet.kind == RETURN then
        path_record(tree, part(rest, at + 8), packet)
    end
end

local function dissect_with_relayed(tree, rest, info)
    local item, reply = dissect(tree, rest, info)
    if reply then dissect(item, reply, info) end
end

local hop_by_hop, ttl = Field.new("ipv6.hopopts"), Field.new("ip.ttl")

-- Each Hop-by-Hop header with all that follows, and the IPv4 envelope around it, if it has one.
local function headers()
    local all = {}
    for _, header in ipairs({ hop_by_hop() }) do all[#all + 1] = { header.source:range(header.offset) } end
    for _, field in ipairs({ ttl() }) do
        local ip = field.source:range(field.offset - 8)
        if ip:len() > 80 and ip:range(0, 1):uint() == 0x45 and ip:range(28, 4):uint() == 0xfa1c0401 then
            all[#all + 1] = { ip:range(80), ip:range(0, 40) }
        end
    end
    return all
end

function falcon.dissector(frame, info, root)
    local namespace = falcon.prefs.namespace
    for _, found in ipairs(headers()) do
        local rest, envelope = found[1], found[2]
        if rest:len() >= 6 and rest:range(2, 1):uint() == 0x3e and rest:range(4, 2):uint() == namespace then
            local tree = root:add(falcon, rest)
            local displaced = envelope and envelope:range(36, 4)
            if displaced and displaced:uint() ~= 0 then tree:add(f["ipv4.displaced"], displaced) end
            local is_whole, fault = pcall(dissect_with_relayed, tree, rest, info)
            if not is_whole and type(fault) ~= "table" then error(fault) end
            if not is_whole and fault.is_short and frame:len() < frame:reported_len() then
                tree:add_proto_expert_info(snapped)
            elseif not is_whole then
                tree:add_proto_expert_info(malformed, fault.why)
            end
        end
    end
end
register_postdissector(falcon)

-- Or the source's random port may happen to name another protocol.
local data = Dissector.get("data")
DissectorTable.get("udp.port"):add(31260, data)

-- Wireshark knows PFC by itself.
local kind = ProtoField.uint8("falcon_flow.kind", "Kind", base.DEC, { "Credit", "Backpressure" })
local class = ProtoField.uint8("falcon_flow.class", "Class")
local values = {
    ProtoField.uint64("falcon_flow.limit_bytes", "May have sent in all (bytes)"),
    ProtoField.uint64("falcon_flow.eighths", "May use (eighths of the link)"),
}
flow_control.fields = { kind, class, values[1], values[2] }

function flow_control.dissector(body, info, root)
    local value = body:len() >= 14 and body(0, 3):uint() == 0xfa1c01 and values[body(3, 1):uint()]
    if not value then return data:call(body, info, root) end
    local tree = root:add(flow_control, body(0, 14))
    tree:add(kind, body(3, 1))
    tree:add(class, body(4, 1))
    tree:add(value, body(6, 8))
    info.cols.protocol:set("FALCON")
    info.cols.info:set((value == values[1] and "Credit" or "Backpressure") .. ", class " .. body(4, 1):uint())
    return body:len()
end
DissectorTable.get("ethertype"):add(0x88b5, flow_control)
