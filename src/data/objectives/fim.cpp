#include "data/objectives/fim.h"

#include <algorithm>

#include "base/hash.h"

namespace megalith {

Fim::Fim(const DataSettings& settings, uint64_t seed)
    : settings_(&settings), stream_(random_stream(seed, "fill in the middle")) {}

bool Fim::chooses(int64_t group, int64_t number) const {
  return unit_interval(random_bits(stream_, group, number).words[0]) < settings_->fim.rate;
}

void Fim::rearrange(std::span<const int64_t> text, int64_t group, int64_t number,
                    std::vector<int64_t>& out) const {
  const FimSettings& fim = settings_->fim;
  const RandomBits bits = random_bits(stream_, group, number);
  const size_t length = text.size() - (text.back() == settings_->eod ? 1 : 0);
  const auto [first, end] =
      std::minmax({bits.words[1] % (length + 1), bits.words[2] % (length + 1)});
  const size_t in_front = unit_interval(bits.words[3]) < fim.spm_rate ? 0 : first;
  const auto add = [&](int64_t marker, std::span<const int64_t> part) {
    out.push_back(marker);
    out.insert(out.end(), part.begin(), part.end());
  };
  add(fim.prefix, text.first(in_front));
  add(fim.suffix, text.subspan(end, length - end));
  add(fim.middle, text.subspan(in_front, end - in_front));
  if (length < text.size()) out.push_back(text.back());
}

void Fim::apply(std::vector<int64_t>& sample, int64_t sample_number) const {
  if (settings_->fim.rate == 0) return;
  std::vector<int64_t> out;
  for (auto begin = sample.begin(); out.size() < sample.size();) {
    auto end = std::find(begin, sample.end(), settings_->eod.value_or(-1));
    if (end != sample.end()) ++end;
    if (const int64_t place = begin - sample.begin(); chooses(sample_number, place)) {
      rearrange({begin, end}, sample_number, place, out);
    } else {
      out.insert(out.end(), begin, end);
    }
    begin = end;
  }
  std::copy_n(out.begin(), sample.size(), sample.begin());
}

}  // namespace megalith
