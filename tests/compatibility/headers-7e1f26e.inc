// Every header that the reference of commit 7e1f26e lists, and its names. This text never changes.

#include <lockstep/strategy/elastic_mirrored.hpp>
namespace listed { using lockstep::ElasticOptions, lockstep::ElasticMirrored; }
#include <lockstep/strategy/mirrored.hpp>
namespace listed { using lockstep::Mirrored; }
#include <lockstep/strategy/multi_worker_mirrored.hpp>
namespace listed { using lockstep::MultiWorkerMirrored; }
#include <lockstep/strategy/one_device.hpp>
namespace listed { using lockstep::OneDevice; }
#include <lockstep/strategy/with_strategy.hpp>
namespace listed { using lockstep::with_strategy; }
#include <lockstep/core/allocate.hpp>
namespace listed { using lockstep::allocate; }
#include <lockstep/core/any_replica.hpp>
namespace listed { using lockstep::AnyReplica; }
#include <lockstep/core/call_group.hpp>
namespace listed { using lockstep::CallGroup; }
#include <lockstep/core/concepts.hpp>
namespace listed { using lockstep::Device, lockstep::Replica, lockstep::Strategy; }
#include <lockstep/core/device_span.hpp>
namespace listed { using lockstep::DeviceSpan, lockstep::device_span; }
#include <lockstep/core/element.hpp>
namespace listed { using lockstep::Op, lockstep::sum, lockstep::mean, lockstep::product; }
namespace listed { using lockstep::min, lockstep::max, lockstep::ElementType, lockstep::Element; }
namespace listed { using lockstep::ElementOf, lockstep::size_of; }
#include <lockstep/core/error.hpp>
namespace listed { using lockstep::Error, lockstep::ConfigError, lockstep::DataError, lockstep::Mismatch; }
namespace listed { using lockstep::Drift, lockstep::PeerLost, lockstep::Timeout, lockstep::ReplicaFailed; }
#include <lockstep/core/float16.hpp>
namespace listed { using lockstep::fp16, lockstep::bf16; }
#include <lockstep/core/host_group.hpp>
namespace listed { using lockstep::PendingHostGroup; }
#include <lockstep/core/log.hpp>
namespace listed { using lockstep::LogLevel, lockstep::LogSink; }
#include <lockstep/core/options.hpp>
namespace listed { using lockstep::Transport, lockstep::Algorithm, lockstep::GpuOptions, lockstep::Options; }
#include <lockstep/core/progress_limit.hpp>
namespace listed { using lockstep::ProgressLimit; }
#include <lockstep/core/replica_interface.hpp>
namespace listed { using lockstep::ReplicaInterface; }
#include <lockstep/core/request.hpp>
namespace listed { using lockstep::Shard, lockstep::Collective, lockstep::Request; }
#include <lockstep/core/trace_span.hpp>
namespace listed { using lockstep::TraceSpan; }
#include <lockstep/core/wire.hpp>
namespace listed { using lockstep::Wire; }
#include <lockstep/cluster/address.hpp>
namespace listed { using lockstep::Address; }
#include <lockstep/cluster/cluster.hpp>
namespace listed { using lockstep::Cluster; }
#include <lockstep/cluster/role.hpp>
namespace listed { using lockstep::Role; }
#include <lockstep/cpu/buffer.hpp>
namespace listed { using lockstep::HostBuffer; }
#include <lockstep/cpu/cpu.hpp>
namespace listed { using lockstep::Cpu; }
#include <lockstep/data/data_batch.hpp>
namespace listed { using lockstep::MicroBatch, lockstep::DataBatch; }
#include <lockstep/data/data_options.hpp>
namespace listed { using lockstep::Sharding, lockstep::Ending, lockstep::DataOptions, lockstep::InputShard; }
namespace listed { using lockstep::DataPosition; }
#include <lockstep/data/distribute.hpp>
namespace listed { using lockstep::distribute; }
#include <lockstep/data/distributed_dataset.hpp>
namespace listed { using lockstep::DistributedDataset; }
#include <lockstep/data/logical_shards.hpp>
namespace listed { using lockstep::LogicalShards; }
#include <lockstep/data/mapped_records.hpp>
namespace listed { using lockstep::MappedRecordsOptions, lockstep::MappedRecords; }
#include <lockstep/data/paths.hpp>
namespace listed { using lockstep::Paths; }
#include <lockstep/data/record_files.hpp>
namespace listed { using lockstep::record_files; }
#include <lockstep/data/records/tf_values.hpp>
namespace listed { using lockstep::TfKind; }
#include <lockstep/data/reductions.hpp>
namespace listed { using lockstep::weighted_mean, lockstep::gather_in_order; }
#include <lockstep/data/sampler.hpp>
namespace listed { using lockstep::SamplerOptions, lockstep::Batch, lockstep::Sampler; }
#include <lockstep/data/tf_example_builder.hpp>
namespace listed { using lockstep::TfExampleBuilder; }
#include <lockstep/data/tf_example_reader.hpp>
namespace listed { using lockstep::TfFeature, lockstep::TfExample; }
#include <lockstep/data/tfrecord.hpp>
namespace listed { using lockstep::tfrecord_files; }
#include <lockstep/data/tfrecord_index.hpp>
namespace listed { using lockstep::TfRecordIndex; }
#include <lockstep/data/tfrecord_reader.hpp>
namespace listed { using lockstep::TfRecordReadOptions, lockstep::TfRecordReader; }
#include <lockstep/data/tfrecord_writer.hpp>
namespace listed { using lockstep::TfRecordCompression, lockstep::TfRecordWriteOptions, lockstep::TfRecordWriter; }
#include <lockstep/train/batch_statistics.hpp>
namespace listed { using lockstep::batch_statistics; }
#include <lockstep/train/bucket_layout.hpp>
namespace listed { using lockstep::BucketOptions; }
#include <lockstep/train/checkpoints.hpp>
namespace listed { using lockstep::CheckpointOptions, lockstep::Checkpoints; }
#include <lockstep/train/clipping.hpp>
namespace listed { using lockstep::clip_by_global_norm; }
#include <lockstep/train/commits.hpp>
namespace listed { using lockstep::Commits; }
#include <lockstep/train/gradient_buckets.hpp>
namespace listed { using lockstep::GradientBuckets; }
#include <lockstep/train/load_tensors.hpp>
namespace listed { using lockstep::LoadOptions, lockstep::load_tensors; }
#include <lockstep/train/loss_scaler.hpp>
namespace listed { using lockstep::LossScaleOptions, lockstep::Verdict, lockstep::LossScaler; }
#include <lockstep/train/metric.hpp>
namespace listed { using lockstep::Metric; }
#include <lockstep/train/philox.hpp>
namespace listed { using lockstep::Philox; }
#include <lockstep/train/preemption.hpp>
namespace listed { using lockstep::Preemption; }
#include <lockstep/train/reproducible_sum.hpp>
namespace listed { using lockstep::ReproducibleSum; }
#include <lockstep/train/sharded_update.hpp>
namespace listed { using lockstep::ShardedUpdate; }
#include <lockstep/train/slice.hpp>
namespace listed { using lockstep::Slice; }
#include <lockstep/train/sparse_rows.hpp>
namespace listed { using lockstep::SparseRows; }
#include <lockstep/train/state/place.hpp>
namespace listed { using lockstep::Restored; }
#include <lockstep/train/state.hpp>
namespace listed { using lockstep::State; }
#include <lockstep/train/tensor_list.hpp>
namespace listed { using lockstep::ResizeHook, lockstep::OwnBytes, lockstep::TensorList; }
#include <lockstep/train/tensorboard.hpp>
namespace listed { using lockstep::TensorBoardWriter; }
#include <lockstep/roles/evaluator.hpp>
namespace listed { using lockstep::Evaluator; }
#include <lockstep/roles/parameter_server.hpp>
namespace listed { using lockstep::ParameterServer; }
#include <lockstep/roles/server_handle.hpp>
namespace listed { using lockstep::ServerHandle; }
#include <lockstep/roles/server_options.hpp>
namespace listed { using lockstep::ServedTensor, lockstep::ParameterUpdate, lockstep::ServerOptions; }
#include <lockstep/roles/tensor_parts.hpp>
namespace listed { using lockstep::TensorParts; }
#include <lockstep/data/tf_example.hpp>
#include <lockstep/lockstep.hpp>

#ifdef LOCKSTEP_MANUAL_WITH_CUDA
#include <lockstep/cuda/buffer.hpp>
namespace listed { using lockstep::DeviceBuffer; }
#include <lockstep/cuda/device.hpp>
namespace listed { using lockstep::PendingDeviceGroup, lockstep::Cuda; }
#include <lockstep/cuda/norm.hpp>
namespace listed { using lockstep::Norm; }
#include <lockstep/cuda.hpp>
#endif

#ifdef LOCKSTEP_MANUAL_WITH_MPI
#include <lockstep/interop/mpi.hpp>
namespace listed { using lockstep::MpiMirrored; }
#endif

#ifdef LOCKSTEP_MANUAL_WITH_LIBTORCH
#include <lockstep/interop/torch/data_parallel.hpp>
namespace listed { using lockstep::TorchOptions, lockstep::TorchDataParallel; }
#include <lockstep/interop/torch/sampler.hpp>
namespace listed { using lockstep::TorchSampler; }
#include <lockstep/interop/torch.hpp>
#endif
