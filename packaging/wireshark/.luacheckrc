-- What Lua 5.1 to 5.4 share, and the part of Wireshark's API that is used.
std = "min"
read_globals = {
    "Address", "Dissector", "DissectorTable", "ENC_UTF_8", "Field", "Pref", "Proto", "ProtoExpert", "ProtoField",
    "UInt64", "base", "expert", "register_postdissector",
}
