// SIMD comparisons turn a block of 64 bytes into one bit mask for each class of characters, and a
// few logical operations on the masks then give all the places where a word starts. Every block
// begins with a word, and the patterns never look behind, so blocks share no state.
//
// Each pattern also has a scalar function for one word. It takes the words that a block cannot:
// very long ones, the last one, and those beside white space or digits beyond ASCII.
#include "text/tokenizers/word_splitters.h"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "text/tokenizers/character_kinds.h"

namespace megalith {
namespace {

constexpr size_t kMaskBits = 64;

/// The instructions for 16 bytes need no dispatch, and wider ones gain too little to pay for it.
using ByteVector = uint8_t __attribute__((vector_size(16)));
using ByteFlags = decltype(ByteVector() == 0);

uint64_t bits_of(ByteFlags flags) {
#ifdef __SSE2__
  return _mm_movemask_epi8(std::bit_cast<__m128i>(flags));
#else
  const auto gather = [](uint64_t half) {
    return (half & 0x8080808080808080) * 0x0002040810204081 >> 56;
  };
  const auto halves = std::bit_cast<std::array<uint64_t, 2>>(flags);
  return gather(halves[0]) | gather(halves[1]) << 8;
#endif
}

constexpr uint64_t bits_below(size_t place) {
  return place < kMaskBits ? (uint64_t{1} << place) - 1 : ~uint64_t{0};
}

/// Bit i describes byte i, so `mask << 1` has the bytes that follow those of `mask`. All bytes of a
/// character have its class.
struct BlockMasks {
  uint64_t letters = 0;
  uint64_t digits = 0;
  uint64_t white_space = 0;
  uint64_t others = 0;
  uint64_t spaces = 0;     // U+0020.
  uint64_t line_ends = 0;  // CR and LF.
  uint64_t apostrophes = 0;
  uint64_t continuations = 0;  // The bytes of a character after its first.

  /// The places up to the last byte that is known and not white space. Whether a word starts at one
  /// of them does not depend on the text after the block.
  uint64_t settled = 0;
};

[[gnu::always_inline]] inline BlockMasks classify_block(std::string_view text) {
  std::array<char, kMaskBits> padded;
  const char* block = text.data();
  if (text.size() < kMaskBits) {
    padded.fill(0);
    block = static_cast<const char*>(std::memcpy(padded.data(), text.data(), text.size()));
  }
  BlockMasks masks;
  uint64_t wide = 0;
#pragma GCC unroll 4
  for (size_t first = 0; first < kMaskBits; first += sizeof(ByteVector)) {
    ByteVector bytes;
    std::memcpy(&bytes, block + first, sizeof bytes);
    masks.letters |= bits_of((bytes | 0x20) - 'a' <= 'z' - 'a') << first;
    masks.digits |= bits_of(bytes - '0' <= 9) << first;
    masks.white_space |= bits_of(bytes - '\t' <= '\r' - '\t') << first;
    masks.spaces |= bits_of(bytes == ' ') << first;
    masks.line_ends |= bits_of((bytes == '\r') | (bytes == '\n')) << first;
    masks.apostrophes |= bits_of(bytes == '\'') << first;
    wide |= bits_of(bytes >= 0x80) << first;
  }
  masks.white_space |= masks.spaces;
  uint64_t known = bits_below(text.size());
  while (wide != 0) {
    const size_t place = std::countr_zero(wide);
    const auto [kind, end] = wide_character_at(text, place);
    if (kind == CharacterKind::kSpace || kind == CharacterKind::kDigit) {
      known = bits_below(place);
      break;
    }
    const uint64_t character = bits_below(end) & ~bits_below(place);
    masks.letters |= kind == CharacterKind::kLetter ? character : 0;
    masks.continuations |= character & (character - 1);
    wide &= ~character;
  }
  masks.others = ~(masks.letters | masks.digits | masks.white_space);
  masks.settled = bits_below(std::bit_width(known & ~masks.white_space));
  return masks;
}

uint64_t run_starts(uint64_t mask) { return mask & ~(mask << 1); }
uint64_t run_ends(uint64_t mask) { return mask & ~(mask >> 1); }

/// The runs of `mask` whose first bit is in `seeds`.
uint64_t runs_starting_at(uint64_t mask, uint64_t seeds) { return mask & ~(mask + (seeds & mask)); }

/// The runs of `mask` whose last bit is in `seeds`.
uint64_t runs_ending_at(uint64_t mask, uint64_t seeds) {
  seeds &= mask;
#pragma GCC unroll 6
  for (size_t reach = 1; reach < kMaskBits; reach *= 2) {
    seeds |= seeds >> reach & mask;
    mask &= mask >> reach;
  }
  return seeds;
}

/// Of the 's, 'll or the like with which the text starts; 0 if there is none.
size_t contraction_length(std::string_view text, bool ignores_case) {
  const auto letter = [&](size_t place) {
    return place < text.size() ? text[place] | (ignores_case ? 0x20 : 0) : 0;
  };
  if (text[0] != '\'') return 0;
  const int first = letter(1);
  if (first == 's' || first == 't' || first == 'm' || first == 'd') return 2;
  if (first == 'r' || first == 'v') return letter(2) == 'e' ? 3 : 0;
  if (first == 'l') return letter(2) == 'l' ? 3 : 0;
  return ignores_case && text.starts_with("'\u017F") ? 3 : 0;  // The long s is a case of s.
}

/// Makes a word of each contraction whose apostrophe is in `starts`.
uint64_t with_contractions(uint64_t starts, const BlockMasks& masks, std::string_view text,
                           bool ignores_case) {
  for (uint64_t left = starts & masks.apostrophes; left != 0; left &= left - 1) {
    const size_t place = std::countr_zero(left);
    if (const size_t length = contraction_length(text.substr(place), ignores_case)) {
      const uint64_t apostrophe = uint64_t{1} << place;
      starts = (starts & ~(apostrophe << 1)) | apostrophe << length;
    }
  }
  return starts;
}

/// Where the run of characters of one kind ends that starts with `first`.
size_t end_of_run(std::string_view text, KnownCharacter first) {
  for (size_t end = first.end;;) {
    end = skip_kind(text, end, first.kind);
    const KnownCharacter next = character_at(text, end);
    if (next.kind != first.kind) return end;
    end = next.end;
  }
}

/// The last of several spaces is left for the next word.
size_t spaces_taken(std::string_view text, size_t end) {
  const size_t last = end - last_character(text.substr(0, end)).size();
  return last > 0 && end < text.size() ? last : end;
}

struct Gpt2Rules {
  static size_t first_word(std::string_view text) {
    if (const size_t length = contraction_length(text, false)) return length;
    const KnownCharacter first = character_at(text, text[0] == ' ' && text.size() > 1 ? 1 : 0);
    const size_t end = end_of_run(text, first);
    return first.kind == CharacterKind::kSpace ? spaces_taken(text, end) : end;
  }

  static uint64_t word_starts(const BlockMasks& masks, std::string_view text) {
    const uint64_t runs = run_starts(masks.letters) | run_starts(masks.digits) |
                          run_starts(masks.others) | run_starts(masks.white_space);
    const uint64_t starts = (runs & ~(masks.spaces << 1)) | run_ends(masks.white_space);
    return with_contractions(starts, masks, text, false);
  }
};

template <int kMaxDigits>
struct Llama3Rules {
  static size_t first_word(std::string_view text) {
    using enum CharacterKind;
    if (const size_t length = contraction_length(text, true)) return length;
    const KnownCharacter first = character_at(text, 0);
    KnownCharacter next = character_at(text, first.end);
    if (first.kind == kDigit) {
      size_t end = first.end;
      for (int digits = 1; digits < kMaxDigits && next.kind == kDigit; ++digits) {
        end = next.end;
        next = character_at(text, end);
      }
      return end;
    }
    // The first character joins letters unless it ends a line, and a space joins punctuation too.
    const bool joins_letters = next.kind == kLetter && text[0] != '\r' && text[0] != '\n';
    const KnownCharacter start =
        joins_letters || (next.kind == kOther && text[0] == ' ') ? next : first;
    const size_t end = end_of_run(text, start);
    if (start.kind == kLetter) return end;
    if (start.kind == kOther) return std::min(text.find_first_not_of("\r\n", end), text.size());
    const size_t line_end = text.substr(0, end).find_last_of("\r\n");
    return line_end != std::string_view::npos ? line_end + 1 : spaces_taken(text, end);
  }

  static uint64_t word_starts(const BlockMasks& masks, std::string_view text) {
    // Punctuation takes the line ends after it. Other white space is cut after its last line end,
    // and before its last character.
    const uint64_t white_space =
        masks.white_space & ~runs_starting_at(masks.line_ends, masks.others << 1);
    const uint64_t blanks = masks.white_space & ~masks.line_ends;
    const uint64_t last_blanks = blanks & run_ends(white_space);
    uint64_t starts =
        run_starts(white_space) | run_starts(runs_ending_at(blanks, last_blanks)) | last_blanks;

    // Letters join a blank, or one sign that starts a word.
    const uint64_t signs = run_starts(masks.others) & ~(masks.spaces << 1);
    const uint64_t after_signs = (masks.continuations + (signs << 1)) & ~masks.continuations;
    starts |= signs | (run_starts(masks.letters) & ~(blanks << 1) & ~after_signs);
    return with_contractions(starts | number_starts(masks.digits), masks, text, true);
  }

  static uint64_t number_starts(uint64_t digits) {
    if (kMaxDigits == 1) return digits;
    uint64_t follows_group = digits;
    for (int back = 1; back <= kMaxDigits; ++back) follows_group &= digits << back;
    uint64_t starts = 0;
    for (uint64_t next = run_starts(digits); next != 0; next = next << kMaxDigits & follows_group) {
      starts |= next;
    }
    return starts;
  }
};

template <class Rules>
size_t find_words(std::string_view text, WordEnds& ends) {
  size_t count = 0;
  for (size_t done = 0; done < text.size() && count + kMaskBits <= ends.size();) {
    const std::string_view rest = text.substr(done);
    const BlockMasks masks = classify_block(rest);
    uint64_t starts = Rules::word_starts(masks, rest) & masks.settled & ~uint64_t{1};
    if (starts == 0) {
      done += Rules::first_word(rest);
      ends[count++] = done;
      continue;
    }
    const size_t last_start = std::bit_width(starts) - 1;
    // Eight at a time, whether there are so many or not, to make the branch predictable.
    do {
#pragma GCC unroll 8
      for (int i = 0; i < 8; ++i) {
        ends[count] = done + std::countr_zero(starts | uint64_t{1} << (kMaskBits - 1));
        count += starts != 0 ? 1 : 0;
        starts &= starts - 1;
      }
    } while (starts != 0);
    done += last_start;
  }
  return count;
}

}  // namespace

size_t find_gpt2_words(std::string_view text, WordEnds& ends) {
  return find_words<Gpt2Rules>(text, ends);
}

size_t find_llama3_words(std::string_view text, WordEnds& ends) {
  return find_words<Llama3Rules<3>>(text, ends);
}

size_t find_qwen_words(std::string_view text, WordEnds& ends) {
  return find_words<Llama3Rules<1>>(text, ends);
}

}  // namespace megalith
