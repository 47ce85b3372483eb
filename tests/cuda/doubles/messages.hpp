// What ncclSend and ncclRecv do once they are on a stream.
#pragma once

#include <memory>
#include <vector>

#include "doubles/collectives.hpp"

namespace lockstep::doubles {

/// One step of connecting what `messages` need. As in NCCL, each direction is connected by the first launch that uses
/// it, and that launch waits until each such peer has made all the connections of its own. Returns whether it may go
/// on.
[[nodiscard]] bool connect(const std::vector<Call>& messages, Board& board);

/// The messages of one group, which are all under way at once.
[[nodiscard]] std::unique_ptr<Collective> make_messages(std::vector<Call> messages, std::shared_ptr<Link> link);

}  // namespace lockstep::doubles
