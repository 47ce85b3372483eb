// Writing a TFRecord file.
#pragma once

#include <cstddef>
#include <cstdint>
#include <exception>
#include <lockstep/base/out_of_memory.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/log.hpp>
#include <lockstep/data/detail/records/output_file.hpp>
#include <lockstep/data/detail/records/tfrecord_format.hpp>
#include <lockstep/data/detail/records/zlib_streams.hpp>
#include <lockstep/data/file_name.hpp>
#include <memory>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

namespace lockstep {

/// How a TFRecord file is compressed: TensorFlow's `compression_type` of `""`, `"GZIP"` or `"ZLIB"`.
enum class TfRecordCompression : std::uint8_t { none, gzip, zlib };

/// How a `TfRecordWriter` writes.
struct TfRecordWriteOptions {
  /// Only a file without compression can be indexed. The file's name plays no part.
  TfRecordCompression compression = TfRecordCompression::none;

  /// Receives the destructor's warning that the file was not written. Standard error unless set.
  LogSink log{};
};

namespace detail {

/// Frames, buffers and compresses records on their way to a file.
class TfRecordOutput {
 public:
  TfRecordOutput(const FileName& name, TfRecordCompression compression) : file_{name} {
    if (compression != TfRecordCompression::none) {
      deflater_ = std::make_unique<Deflater>(compression == TfRecordCompression::gzip ? Wrapper::gzip : Wrapper::zlib);
    }
    pending_.reserve(kBufferBytes);
  }

  [[nodiscard]] bool in_forked_child() const noexcept { return file_.in_forked_child(); }

  void write(std::span<const std::byte> record) {
    const std::uint32_t checksum = record_checksum(record);
    add(record_header(record.size()));
    add(record);
    add(std::as_bytes(std::span{&checksum, 1}));
  }

  void commit() {
    send(pending_);
    if (deflater_) deflater_->finish([&](std::span<const std::byte> piece) { file_.write(piece); });
    file_.commit();
  }

 private:
  static constexpr std::size_t kBufferBytes = std::size_t{256} << 10U;

  void add(std::span<const std::byte> bytes) {
    if (pending_.size() + bytes.size() > kBufferBytes) {
      send(pending_);
      pending_.clear();
    }
    if (bytes.size() > kBufferBytes) {
      send(bytes);
    } else {
      pending_.insert(pending_.end(), bytes.begin(), bytes.end());
    }
  }

  void send(std::span<const std::byte> bytes) {
    if (deflater_) {
      deflater_->add(bytes, [&](std::span<const std::byte> piece) { file_.write(piece); });
    } else {
      file_.write(bytes);
    }
  }

  OutputFile file_;
  std::unique_ptr<Deflater> deflater_;
  std::vector<std::byte> pending_;
};

}  // namespace detail

/// Writes a TFRecord file, which appears whole or not at all: until `close()` the records go to a hidden file in the
/// same folder, and an earlier file at the path is untouched. A pipe or a device is written directly.
///
/// Destroying or assigning to an open writer closes it, but can only log a failure, so call `close()`. If an exception
/// is what destroys it, it discards the records instead, and logs that. A forked child's copy does neither.
/// One thread at a time may use it.
class TfRecordWriter {
 public:
  /// Starts the file `path`, a string or a `std::filesystem::path`, whose folder must exist.
  /// @throws DataError if it cannot be written.
  explicit TfRecordWriter(const FileName& path, const TfRecordWriteOptions& options = {})
      : impl_{std::make_unique<Impl>(path, options)} {}

  /// Appends one record, which may be empty.
  /// @throws DataError if the writer is closed, or if the system refuses the bytes. The records are then discarded,
  /// and every later `write` or `close` throws the same.
  void write(std::span<const std::byte> record) { impl().write(record); }

  /// The same for text.
  void write(std::string_view record) { write(std::as_bytes(std::span{record})); }

  /// Finishes the file, waits until the disk has it, and gives it its name. A second call does nothing.
  /// @throws DataError as `write` does. A full disk may show only here.
  void close() { impl().close(); }

  /// Drops the records of an open writer and closes it, so that the path stays as it was.
  void discard() noexcept {
    if (impl_) impl_->discard();
  }

 private:
  class Impl {
   public:
    Impl(const FileName& name, const TfRecordWriteOptions& options)
        : name_{name},
          log_{options.log},
          output_{std::make_unique<detail::TfRecordOutput>(name, options.compression)} {}
    Impl(const Impl&) = delete;
    Impl& operator=(const Impl&) = delete;
    ~Impl() {
      if (!output_ || output_->in_forked_child()) return;
      try {
        if (std::uncaught_exceptions() <= exceptions_at_start_) {
          close();
        } else {
          warn(detail::text(name_.quoted(), " was not written: an exception came before its writer was closed"));
        }
      } catch (const std::exception& error) {
        detail::try_allocating([&] { warn(detail::cause_of(error)); });
      }
    }

    void write(std::span<const std::byte> record) {
      if (!output_ && !failure_)
        throw DataError{detail::text("cannot write ", name_.quoted(), ": its writer is closed")};
      attempt([&] { output_->write(record); });
    }

    void close() {
      if (output_ || failure_) attempt([&] { std::exchange(output_, nullptr)->commit(); });
    }

    void discard() noexcept { output_.reset(); }

   private:
    template <class Body>
    void attempt(const Body& body) {
      if (failure_) std::rethrow_exception(failure_);
      try {
        body();
      } catch (...) {
        failure_ = std::current_exception();
        discard();
        throw;
      }
    }

    void warn(std::string_view message) const { detail::write_log(log_, LogLevel::warning, message); }

    FileName name_;
    LogSink log_;
    std::unique_ptr<detail::TfRecordOutput> output_;  // null once closed, discarded or failed
    std::exception_ptr failure_;
    int exceptions_at_start_ = std::uncaught_exceptions();
  };

  Impl& impl() {
    if (!impl_) throw ConfigError{"this TfRecordWriter was moved from"};
    return *impl_;
  }

  std::unique_ptr<Impl> impl_;
};

}  // namespace lockstep
