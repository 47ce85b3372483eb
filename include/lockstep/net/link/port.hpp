// Where a worker listens, and what it tells the others about that.
#pragma once

#include <lockstep/net/link/sockets.hpp>
// Asio's other headers come after ours, which prepares for them.
#include <algorithm>
#include <asio/ip/v6_only.hpp>
#include <cstdint>
#include <lockstep/base/text.hpp>
#include <lockstep/cluster/address.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/net/plan.hpp>
#include <optional>
#include <string>
#include <utility>

namespace lockstep::detail {

/// A worker's one listening socket.
class Port {
 public:
  /// @throws ConfigError if `bind` or `advertise` is not valid; Error if the port cannot be had.
  Port(asio::io_context& context, const ControlPlan& plan)
      : listed_{plan.addresses[plan.self]},
        bind_{read(plan.settings.bind, "LOCKSTEP_BIND (the option bind)")},
        advertise_{read(plan.settings.advertise, "LOCKSTEP_ADVERTISE (the option advertise)")},
        interface_{interface_for(plan)},
        acceptor_{context},
        may_span_hosts_{plan.may_span_hosts} {
    if (const auto literal = literal_address(advertise_.host); literal && literal->is_unspecified()) {
      throw ConfigError{text("LOCKSTEP_ADVERTISE is ", advertise_.host,
                             ", which no other worker can dial; give this host's address")};
    }
    const std::uint16_t first = bind_.port != 0 ? bind_.port : listed_.port;
    const int ports = plan.self == 0 && bind_.port == 0 ? plan.chief_ports : 1;
    asio::error_code error = listen(first);
    for (int next = 1; next < ports && error == asio::error::address_in_use; ++next) {
      error = listen(static_cast<std::uint16_t>(first + next));
    }
    if (!error && first == 0) error = keep_off_the_chiefs(plan);
    if (error) refuse(plan, first, ports, error);
  }

  [[nodiscard]] std::uint16_t number() const noexcept { return number_; }
  [[nodiscard]] Acceptor& acceptor() noexcept { return acceptor_; }

  /// Where the others should dial this worker. Unless the cluster or the user says, that is `route`, its end of its
  /// link to the chief: a host's name or first interface may well be 127.0.1.1 or docker0. If that end is
  /// loopback, this is the chief's host, which each worker knows for itself, and the host is left empty.
  [[nodiscard]] Address announced(const std::string& route) const {
    const std::string routed = route.empty() || is_loopback_name(route) ? "" : route;
    Address address = listed_;
    if (listed_.port == 0) {
      const bool is_bound = !bind_.host.empty() && interface_ && !interface_->is_unspecified();
      address = {is_bound ? interface_->to_string() : routed, number_};
    } else if (may_span_hosts_ && is_loopback_name(listed_.host) && !routed.empty()) {
      address.host = routed;
    }
    if (!advertise_.host.empty()) address.host = advertise_.host;
    if (advertise_.port != 0) address.port = advertise_.port;
    return address;
  }

 private:
  [[nodiscard]] static Address read(const std::string& raw, std::string_view origin) {
    return raw.empty() ? Address{} : parse_partial_address(raw, origin);
  }

  /// Loopback if the whole cluster is there. Otherwise all interfaces, given as empty, since the address that the
  /// others use may belong to a NAT.
  [[nodiscard]] std::optional<asio::ip::address> interface_for(const ControlPlan& plan) const {
    if (!bind_.host.empty()) {
      if (auto literal = literal_address(bind_.host)) return literal;
      throw ConfigError{text("LOCKSTEP_BIND is ", in_quotes(bind_.host),
                             ", but must be the IP address of an interface; `ip address` lists them")};
    }
    const auto is_local = [](const Address& address) { return address.host.empty() || is_loopback_name(address.host); };
    if (plan.may_span_hosts || !std::ranges::all_of(plan.addresses, is_local) || !is_local(advertise_))
      return std::nullopt;
    return literal_address(listed_.port != 0 ? listed_.host : plan.addresses.front().host);
  }

  [[nodiscard]] asio::error_code listen(std::uint16_t port) {
    if (interface_) return listen_on({*interface_, port});
    const asio::error_code error = listen_on({Tcp::v6(), port});
    return error ? listen_on({Tcp::v4(), port}) : error;
  }

  // Asio's calls that take an error code return it as well, and only in some versions.
  // NOLINTBEGIN(bugprone-unused-return-value)
  [[nodiscard]] asio::error_code listen_on(const Tcp::endpoint& endpoint) {
    asio::error_code error;
    close(acceptor_);
    acceptor_.open(endpoint.protocol(), error);
    if (!error) close_on_exec(acceptor_.native_handle());
    // So that a job can restart at once. With port 0 it could make the kernel give two workers the same one.
    if (!error && endpoint.port() != 0) acceptor_.set_option(Acceptor::reuse_address{true}, error);
    if (!error && endpoint.address().is_v6()) acceptor_.set_option(asio::ip::v6_only{false}, error);
    if (!error) acceptor_.bind(endpoint, error);
    if (!error) acceptor_.listen(Acceptor::max_listen_connections, error);
    if (!error) number_ = acceptor_.local_endpoint(error).port();
    return error;
  }
  // NOLINTEND(bugprone-unused-return-value)

  /// The kernel's pick may be the port that a chief on this host is about to want.
  [[nodiscard]] asio::error_code keep_off_the_chiefs(const ControlPlan& plan) {
    if (number_ != plan.addresses.front().port) return {};
    const Acceptor held = std::move(acceptor_);  // which leaves it as good as new
    return listen(0);
  }

  [[noreturn]] void refuse(const ControlPlan& plan, std::uint16_t first, int ports,
                           const asio::error_code& error) const {
    std::string_view cure = ".";
    if (error == asio::error::address_in_use) {
      cure =
          ". End the program that has it, perhaps a worker with the same rank or of an earlier job (`ss -tlnp` "
          "names it), or choose another port.";
    } else if (error == asio::error::access_denied) {
      cure = ". Ports below 1024 need root; choose a higher one.";
    } else if (!bind_.host.empty()) {
      cure = ". LOCKSTEP_BIND must be an address of this host; `ip address` lists them.";
    }
    throw Error{text(plan.name(plan.self), " cannot listen on port ", first,
                     ports == 1 ? "" : text(" or the next ", ports - 1),
                     bind_.host.empty() ? "" : text(" of ", bind_.host), ": ", error.message(), cure)};
  }

  Address listed_;
  Address bind_;
  Address advertise_;
  std::optional<asio::ip::address> interface_;
  Acceptor acceptor_;
  bool may_span_hosts_;
  std::uint16_t number_ = 0;
};

}  // namespace lockstep::detail
