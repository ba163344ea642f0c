// What the firmware says of itself: its capabilities, and one InfiniBand or RoCE port for each function.
#include "tests/connectx/firmware.h"

namespace rdmacg::connectx {
namespace {

// The names are those of the kernel's mlx5_ifc.h.
struct Setting {
  const char* name;
  Field field;
  std::uint64_t value;
};

void set_all(Bits bits, std::initializer_list<Setting> settings) {
  for (const Setting& each : settings) bits.set(each.field, each.value);
}

void describe_device(Bits capabilities) {
  set_all(capabilities, {{"log_max_srq_sz", {0x80, 8}, 15},
                         {"log_max_qp_sz", {0x88, 8}, 15},
                         {"log_max_qp", {0x9b, 5}, 18},
                         {"log_max_srq", {0xab, 5}, 23},
                         {"log_max_cq_sz", {0xc8, 8}, 22},
                         {"log_max_cq", {0xdb, 5}, 24},
                         {"log_max_eq_sz", {0xe0, 8}, 22},
                         {"log_max_mkey", {0xea, 6}, 24},
                         {"log_max_eq", {0xfc, 4}, 5},
                         {"max_indirection", {0x100, 8}, 4},
                         {"fixed_buffer_size", {0x108, 1}, 1},
                         {"log_max_mrw_sz", {0x109, 7}, 64},
                         {"vport_counters", {0x181, 1}, 1},
                         {"umr_extended_translation_offset", {0x118, 1}, 1},
                         {"null_mkey", {0x119, 1}, 1},
                         {"log_max_klm_list_size", {0x11a, 6}, 16},
                         {"log_max_ra_req_qp", {0x14a, 6}, 4},
                         {"log_max_ra_res_qp", {0x15a, 6}, 4},
                         {"retransmission_q_counters", {0x182, 1}, 1},
                         {"enhanced_error_q_counters", {0x1b1, 1}, 1},
                         {"max_qp_cnt", {0x186, 10}, 200},
                         {"ib_virt", {0x1a2, 1}, 1},
                         {"num_ports", {0x1b8, 8}, 1},
                         {"log_max_msg", {0x1c3, 5}, 30},
                         {"cqe_version", {0x1fc, 4}, 1},
                         {"compact_address_vector", {0x200, 1}, 1},
                         {"pg", {0x227, 1}, 1},
                         {"umr_ptr_rlky", {0x230, 1}, 1},
                         {"imaicl", {0x231, 1}, 1},
                         {"xrc", {0x23c, 1}, 1},
                         {"ud", {0x23d, 1}, 1},
                         {"uc", {0x23e, 1}, 1},
                         {"rc", {0x23f, 1}, 1},
                         {"uar_sz", {0x24a, 6}, 5},
                         {"log_pg_sz", {0x258, 8}, 12},
                         {"log_bf_reg_size", {0x26b, 5}, 9},
                         {"max_wqe_sz_sq", {0x290, 16}, 1024},
                         {"max_wqe_sz_rq", {0x2b0, 16}, 512},
                         {"log_max_pd", {0x32b, 5}, 23},
                         {"log_max_xrcd", {0x33b, 5}, 24},
                         {"log_max_rmp", {0x383, 5}, 23},
                         {"log_max_uctx", {0x463, 5}, 16},
                         {"log_max_umem", {0x46b, 5}, 24},
                         {"device_frequency_khz", {0x4e0, 32}, 156250},
                         {"num_of_uars_per_page", {0x520, 32}, 1},
                         {"log_max_xrq", {0x5fb, 5}, 23}});
}

// The least that mlx5e needs to make a network interface, whose addresses are the port's GIDs.
void describe_ethernet(std::uint64_t kind, Bits capabilities) {
  enum { kGeneral, kOffloads, kRoce = 4, kFlowTables = 7 };
  if (kind == kGeneral) {
    set_all(capabilities, {{"ib_virt", {0x1a2, 1}, 0},
                           {"nic_flow_table", {0x1a6, 1}, 1},
                           {"port_type", {0x1b6, 2}, 1},
                           {"eth_net_offloads", {0x21c, 1}, 1},
                           {"roce", {0x21d, 1}, 1},
                           {"cq_moderation", {0x222, 1}, 1},
                           {"log_max_transport_domain", {0x323, 5}, 16},
                           {"log_max_rqt_size", {0x393, 5}, 11},
                           {"log_max_wq_sz", {0x3db, 5}, 15},
                           {"log_max_vlan_list", {0x3eb, 5}, 7},
                           {"log_max_current_mc_list", {0x3f3, 5}, 7},
                           {"log_max_current_uc_list", {0x3fb, 5}, 7}});
  } else if (kind == kOffloads) {
    set_all(capabilities, {{"csum_cap", {0, 1}, 1},
                           {"vlan_cap", {1, 1}, 1},
                           {"self_lb_en_modifiable", {8, 1}, 1},
                           {"max_lso_cap", {0xb, 5}, 18},
                           {"wqe_inline_mode", {0x12, 2}, 2},
                           {"rss_ind_tbl_cap", {0x14, 4}, 11}});
  } else if (kind == kRoce) {
    set_all(capabilities, {{"l3_type", {0x8c, 4}, 6},
                           {"roce_version", {0x98, 8}, 5},
                           {"r_roce_min_src_udp_port", {0xd0, 16}, 0xc000},
                           {"roce_address_table_size", {0xf0, 16}, 16}});
  } else if (kind == kFlowTables) {
    set_all(capabilities,
            {{"ft_support", {0x200, 1}, 1},
             {"flow_modify_en, modify_root, identified_miss_table_mode, flow_table_modify", {0x203, 4}, 15},
             {"log_max_ft_size", {0x222, 6}, 16},
             {"max_ft_level", {0x238, 8}, 255}});
  }
}

void describe_port(std::uint16_t lid, std::uint64_t guid, bool is_up, Bits port) {
  set_all(port, {{"port_physical_state", {0x110, 4}, is_up ? 5U : 2U},
                 {"port_state", {0x118, 4}, is_up ? 4U : 1U},
                 {"vport_state", {0x11c, 4}, is_up ? 4U : 1U},
                 {"port_guid", {0x180, 64}, guid},
                 {"node_guid", {0x1c0, 64}, guid},
                 {"cap_mask1", {0x200, 32}, 0x10000},
                 {"cap_mask1_field_select", {0x220, 32}, 0xffffffff},
                 {"lid", {0x300, 16}, lid},
                 {"sm_lid", {0x320, 16}, 1}});
}

void read_register(std::uint64_t id, Bits data) {
  if (id == 0x5003) set_all(data, {{"max_mtu", {0x20, 16}, 4096}, {"oper_mtu", {0x60, 16}, 4096}});
  if (id == 0x5004) set_all(data, {{"ib_link_width_oper", {0x140, 16}, 4}, {"ib_proto_oper", {0x150, 16}, 64}});
  if (id == 0x5004) set_all(data, {{"eth_proto_oper", {0x120, 32}, 1 << 20}});
  if (id == 0x500f) set_all(data, {{"vl_hw_cap", {0x3c, 4}, 4}});
}

}  // namespace

void describe(const Panel& panel, std::uint16_t lid, Bits command, Bits reply) {
  enum { kCapabilities = 0x100, kAdapter, kIssi = 0x10a, kPort = 0x762, kGid = 0x764, kPkey, kRegister = 0x805 };
  enum { kLinkState = 0x750, kInterface = 0x754 };
  enum { kGeneral, kOnDemandPaging = 2 };
  constexpr Field kIndex{0x70, 16};
  const std::uint64_t guid = 0x0002c90300000000 + lid;
  switch (command[{0, 16}]) {
    case kCapabilities:
      if (command[{48, 15}] == kGeneral) describe_device(reply.from(0x80));
      if (command[{48, 15}] == kOnDemandPaging) std::ranges::fill(reply.from(0x80).bytes().first(28), 0xff);
      if (panel.is_ethernet != 0) describe_ethernet(command[{48, 15}], reply.from(0x80));
      return;
    case kLinkState:
      return set_all(reply, {{"state", {0x7c, 4}, 1}});
    case kInterface:
      return set_all(reply, {{"roce_en", {0x9f, 1}, 1},
                             {"mtu", {0x1b0, 16}, 1522},
                             {"node_guid", {0x240, 64}, guid},
                             {"permanent_address", {0x820, 64}, 0x020000000000U + lid}});
    case kAdapter:
      return set_all(reply, {{"ieee_vendor_id", {0x148, 24}, 0x2c9}});
    case kIssi:
      return set_all(reply, {{"supported_issi_dw0", {0x360, 32}, 3}});
    case kPort:
      return describe_port(lid, guid, panel.down_lid != lid, reply.from(0x80));
    case kGid:
      return set_all(reply, {{"prefix", {0x80, 16}, 0xfe80}, {"guid", {0xc0, 64}, command[kIndex] == 0 ? guid : 0}});
    case kPkey:
      return set_all(reply, {{"pkey", {0x90, 16}, command[kIndex] == 0 ? 0xffffU : 0}});
    case kRegister:
      return read_register(command[{0x50, 16}], reply.from(0x80));
    default:
      return;
  }
}

}  // namespace rdmacg::connectx
